package mcp

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/internal/render"
)

const maxEditedBytes = 4 << 20

var errTooLargeToEdit = fmt.Errorf("a file that is edited has at most %s, before and after; use run_command", render.Bytes(maxEditedBytes))

type editArguments struct {
	Path       string `json:"path" jsonschema:"Absolute, or beneath the working directory."`
	Old        string `json:"old_text" jsonschema:"The exact text to replace, without line numbers. It must occur once."`
	New        string `json:"new_text" jsonschema:"What takes its place."`
	ReplaceAll bool   `json:"replace_all,omitempty" jsonschema:"Replace every occurrence."`
	Target
}

func (c *connection) editFile(ctx context.Context, session *client.Session, a editArguments) (*reply, error) {
	c.editing.Lock()
	defer c.editing.Unlock()
	download, err := session.Download(ctx, a.Path)
	if err != nil {
		return nil, err
	}
	content, err := io.ReadAll(io.LimitReader(download, maxEditedBytes+1))
	if _ = download.Close(); err != nil {
		return nil, err
	}
	done, err := edit(content, a)
	if err != nil {
		return nil, fmt.Errorf("%s is unchanged: %w", render.Line(a.Path, 300), err)
	}
	file, err := session.Stat(ctx, a.Path)
	if err == nil { // an upload keeps the mode, and follows a link
		file, err = session.Upload(ctx, a.Path, bytes.NewReader(done.content), &client.UploadOptions{Metadata: file.Metadata})
	}
	if err != nil {
		return nil, err
	}
	if done.count > 1 {
		return new(reply).addLine(fmt.Sprintf("Edited %s in %d places, from line %d.", file.Path, done.count, done.line)), nil
	}
	return new(reply).addLine(fmt.Sprintf("Edited %s at line %d.", file.Path, done.line)), nil
}

type edited struct {
	content []byte
	// count is of the replacements, and line is the first one's.
	count, line int
}

// edit leaves every byte outside the matches as it was, a byte order mark too.
func edit(content []byte, a editArguments) (edited, error) {
	switch {
	case a.Old == "":
		return edited{}, errors.New("old_text is empty; to make a file, use write_file")
	case a.Old == a.New:
		return edited{}, errors.New("old_text and new_text are the same")
	case len(content) > maxEditedBytes:
		return edited{}, errTooLargeToEdit
	}
	for mark, order := range map[string]unicode.Endianness{"\xff\xfe": unicode.LittleEndian, "\xfe\xff": unicode.BigEndian} {
		if bytes.HasPrefix(content, []byte(mark)) {
			return editUTF16(content, order, a)
		}
	}
	return replace(string(content), a)
}

func editUTF16(content []byte, order unicode.Endianness, a editArguments) (done edited, err error) {
	encoding := unicode.UTF16(order, unicode.IgnoreBOM) // so the mark is one more character
	text, _ := encoding.NewDecoder().Bytes(content)     // it replaces what it can't read
	if again, err := encoding.NewEncoder().Bytes(text); err != nil || !bytes.Equal(again, content) {
		return done, errors.New("it is not valid UTF-16, though it begins so")
	}
	if done, err = replace(string(text), a); err == nil {
		done.content, err = encoding.NewEncoder().Bytes(done.content)
	}
	return done, err
}

// replace matches LF and CRLF alike, and gives new lines the ending of the line that they go into.
func replace(text string, a editArguments) (done edited, err error) {
	plain, old, replacement := withLF(text), withLF(a.Old), withLF(a.New)
	first := strings.Index(plain, old)
	switch {
	case strings.Contains(text, "\x00"):
		return done, errors.New("it is not text")
	case !utf8.ValidString(text) && strings.ContainsFunc(a.Old+a.New, func(r rune) bool { return r >= utf8.RuneSelf }):
		return done, errors.New("it is not UTF-8, so old_text and new_text can have only ASCII")
	case first < 0:
		return done, explainMiss(plain, old)
	case old == replacement:
		return done, errors.New("old_text and new_text differ only in their line endings, which an edit keeps")
	}
	done.line = lineAt(plain, first)
	if last := strings.LastIndex(plain, old); last != first && !a.ReplaceAll {
		return done, fmt.Errorf("old_text occurs %d times, from line %d to line %d; add some of the text around it, or set replace_all",
			max(2, strings.Count(plain, old)), done.line, lineAt(plain, last))
	}
	// take moves past the bytes of text that stand for n of plain.
	take := func(n int) (taken string) {
		end := 0
		for range n {
			if strings.HasPrefix(text[end:], "\r\n") {
				end++
			}
			end++
		}
		taken, text, plain = text[:end], text[end:], plain[n:]
		return taken
	}
	withCRLF, lastBreak := strings.ReplaceAll(replacement, "\n", "\r\n"), strings.LastIndexByte(text, '\n')
	endsInCRLF, isCRLF, afterLine := lastBreak > 0 && text[lastBreak-1] == '\r', false, len(text)+1
	for at := first; at >= 0; at = strings.Index(plain, old) {
		done.content = append(done.content, take(at)...)
		if len(text) <= afterLine { // each line is searched once, however many matches it has
			if end := strings.IndexByte(text, '\n'); end >= 0 {
				isCRLF, afterLine = end > 0 && text[end-1] == '\r', len(text)-end-1
			} else {
				isCRLF, afterLine = endsInCRLF, -1
			}
		}
		if take(len(old)); isCRLF {
			done.content = append(done.content, withCRLF...)
		} else {
			done.content = append(done.content, replacement...)
		}
		if done.count++; len(done.content)+len(text) > maxEditedBytes {
			return done, errTooLargeToEdit
		}
	}
	done.content = append(done.content, text...)
	return done, nil
}

func withLF(text string) string { return strings.ReplaceAll(text, "\r\n", "\n") }

func lineAt(text string, at int) int { return 1 + strings.Count(text[:at], "\n") }

var blanks = regexp.MustCompile(`[ \t]+`)

func explainMiss(text, old string) error {
	text, old = blanks.ReplaceAllString(text, ""), strings.TrimSpace(blanks.ReplaceAllString(old, ""))
	if at := strings.Index(text, old); at >= 0 && old != "" {
		return fmt.Errorf("old_text is not in it, but line %d begins the same text with other spaces, tabs or blank lines; read it again", lineAt(text, at))
	}
	return errors.New("old_text is not in it; read it again, and copy the text exactly")
}
