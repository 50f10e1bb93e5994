// Package textfile is the one place where the bytes of a file that someone saved, or sent as a
// request's body, become text. They are UTF-8, unless a byte order mark says UTF-16, as
// PowerShell's do; no other encoding is guessed at. It is the server's own package, with no
// promise of stability.
package textfile

import (
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

func decoder() transform.Transformer { return unicode.BOMOverride(transform.Nop) }

// Decode gives UTF-8 without the mark. Bytes that are not UTF-8 stay as they are, so that
// the caller can refuse them and say where. The result may share data's memory.
func Decode(data []byte) []byte {
	if len(data) == 0 || data[0] < utf8.RuneSelf { // no mark begins so, and a copy would double a large body
		return data
	}
	text, _, _ := transform.Bytes(decoder(), data) // it has no way to fail
	return text
}

// NewReader is Decode for text that is only shown: what is not UTF-8 becomes U+FFFD.
func NewReader(r io.Reader) io.Reader {
	return transform.NewReader(r, transform.Chain(decoder(), unicode.UTF8.NewDecoder()))
}
