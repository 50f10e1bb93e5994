package egress

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
)

// A mask hides secrets behind as many asterisks, so that lengths stay right.
type mask []string

// cover hides in shown the secrets that are in original, overlapping ones too.
func (m mask) cover(shown, original []byte) {
	for _, secret := range m {
		for from := 0; ; from++ {
			at := bytes.Index(original[from:], []byte(secret))
			if at < 0 {
				break
			}
			from += at
			copy(shown[from:], strings.Repeat("*", len(secret)))
		}
	}
}

func (m mask) text(text string) string {
	shown := []byte(text)
	m.cover(shown, []byte(text))
	return string(shown)
}

func (m mask) header(header http.Header) {
	for name, values := range header {
		if slices.ContainsFunc(m, func(secret string) bool { return strings.Contains(strings.ToLower(name), strings.ToLower(secret)) }) {
			delete(header, name)
		}
		for i, value := range values {
			values[i] = m.text(value)
		}
	}
}

// undecided is the length of the longest end of data that could begin a secret.
func (m mask) undecided(data []byte) (longest int) {
	for _, secret := range m {
		for n := min(len(secret)-1, len(data)); n > longest; n-- {
			if string(data[len(data)-n:]) == secret[:n] {
				longest = n
			}
		}
	}
	return longest
}

// A maskedBody holds back only what could begin a secret, so streamed answers stay prompt.
type maskedBody struct {
	io.ReadCloser
	mask            mask
	original, shown []byte // read, and not yet passed on
	ready           int
	err             error
}

func (b *maskedBody) Read(p []byte) (int, error) {
	for b.ready == 0 && b.err == nil && len(p) > 0 {
		var n int
		n, b.err = b.ReadCloser.Read(p)
		b.original, b.shown = append(b.original, p[:n]...), append(b.shown, p[:n]...)
		b.mask.cover(b.shown, b.original)
		if b.ready = len(b.shown); !errors.Is(b.err, io.EOF) {
			b.ready -= b.mask.undecided(b.original)
		}
	}
	n := copy(p, b.shown[:b.ready])
	b.original, b.shown, b.ready = b.original[n:], b.shown[n:], b.ready-n
	if b.ready > 0 {
		return n, nil
	}
	return n, b.err
}
