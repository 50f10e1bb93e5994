package render

import (
	"math/rand/v2"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

func TestAnyTextComesOutInertAndWithinItsSize(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"a", "é", "🙂", "\x1b[2J", "\u009b", "\x9b", "\u202e", "\n", "\t", "\x00", "\x7f"}
	for range 2000 {
		var text string
		for range random.IntN(200) {
			text += pieces[random.IntN(len(pieces))]
		}
		line := Line(text, random.IntN(200))
		if !utf8.ValidString(line) || strings.ContainsFunc(line, unicode.IsControl) || strings.Contains(line, "\u202e") {
			t.Fatalf("%q became %q", text, line)
		}
		size := 100 + random.IntN(200)
		if cut := HeadAndTail(line, size); len(cut) > size || !utf8.ValidString(cut) || (len(line) <= size) != (cut == line) {
			t.Fatalf("%q, cut to %d, became %q", line, size, cut)
		}
	}
}
