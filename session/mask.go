package session

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

const (
	// Mask stands where a secret was.
	Mask = "••••••"
	// A secret shorter than distinctBytes turns up by chance in JSON keys and in
	// base64, so it is not masked there.
	distinctBytes = 8
	maxForms      = 1024
	// maxSplitBytes bounds the first part of a secret that two messages share.
	maxSplitBytes = 4 << 10
	// minCutBytes is the shortest start of a secret that is masked at a cut.
	minCutBytes = 3
)

// A masker hides secrets in text. Its zero value has none.
type masker struct {
	forms         []string // oldest first
	longest       int
	all, distinct *strings.Replacer
}

func (m *masker) add(secret string) {
	if secret == "" {
		return
	}
	quoted := string(quote(secret))
	escaped := quoted[1 : len(quoted)-1]
	repr := strings.NewReplacer(`\`, `\\`, "\n", `\n`, "\r", `\r`, "\t", `\t`).Replace(secret)
	markup := strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", `"`, "&quot;", "'", "&#x27;").Replace(secret) // as Python's html.escape
	label := strings.ReplaceAll(markup, " ", "\u2007")                                                                  // as tqdm's widget
	for _, form := range []string{secret, escaped, escapeNonASCII(escaped), repr, strings.ReplaceAll(repr, `'`, `\'`), markup, label} {
		if !slices.Contains(m.forms, form) {
			m.forms = append(m.forms, form)
		}
	}
	m.forms = m.forms[max(0, len(m.forms)-maxForms):]

	// Longest first, since one secret may start with another.
	sorted := slices.SortedFunc(slices.Values(m.forms), func(a, b string) int { return len(b) - len(a) })
	var all, distinct []string
	for _, form := range sorted {
		all = append(all, form, Mask)
		if len(form) >= distinctBytes {
			distinct = append(distinct, form, Mask)
		}
	}
	m.longest, m.all, m.distinct = len(sorted[0]), strings.NewReplacer(all...), strings.NewReplacer(distinct...)
}

// escapeNonASCII escapes as Python's json.dumps does.
func escapeNonASCII(text string) string {
	var out []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		if unit < utf8.RuneSelf {
			out = append(out, byte(unit))
		} else {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
	}
	return string(out)
}

func (m *masker) active() bool { return m.all != nil }

// reach is how far back in a stream a split secret can start.
func (m *masker) reach() int { return min(m.longest, maxSplitBytes) }

// text masks every secret, but spares the base64 of data: URLs.
func (m *masker) text(text string) string {
	if !m.active() {
		return text
	}
	const marker, minPayload = ";base64,", 32
	var out strings.Builder
	for {
		before, after, found := strings.Cut(text, marker)
		if !found {
			break
		}
		payload := base64Prefix(after)
		if payload < minPayload {
			out.WriteString(m.all.Replace(before + marker + after[:payload]))
		} else {
			out.WriteString(m.all.Replace(before) + marker + after[:payload])
		}
		text = after[payload:]
	}
	if out.Len() == 0 {
		return m.all.Replace(text)
	}
	return m.distinct.Replace(out.String() + m.all.Replace(text))
}

// structural masks only the secrets that can't be there by chance.
func (m *masker) structural(text string) string {
	if !m.active() {
		return text
	}
	return m.distinct.Replace(text)
}

func base64Prefix(text string) int {
	for i := range len(text) {
		c := text[i]
		if letter := c | 0x20; (letter < 'a' || letter > 'z') && (c < '0' || c > '9') && !strings.ContainsRune("+/=\n", rune(c)) {
			return i
		}
	}
	return len(text)
}

// split returns how many bytes at the end of before start a secret that after ends.
func (m *masker) split(before []byte, after string) int {
	longest := 0
	for _, form := range m.forms {
		for n := min(len(form)-1, len(before), maxSplitBytes); n > longest; n-- {
			if strings.HasPrefix(after, form[n:]) && string(before[len(before)-n:]) == form[:n] {
				longest = n
			}
		}
	}
	return longest
}

// preview masks text in which a secret may also be cut short by an ellipsis.
func (m *masker) preview(text string) string {
	text = m.text(text)
	for _, form := range m.forms {
		for n := min(len(form)-1, len(text)); n >= minCutBytes; n-- {
			for _, ellipsis := range []string{"…", "..."} {
				text = strings.ReplaceAll(text, form[:n]+ellipsis, Mask+ellipsis)
			}
		}
	}
	return text
}

func (m *masker) failure(f Failure) Failure {
	lines := make([]string, len(f.Traceback))
	for i, line := range f.Traceback {
		lines[i] = m.text(line)
	}
	return Failure{m.structural(f.Name), m.text(f.Value), lines}
}
