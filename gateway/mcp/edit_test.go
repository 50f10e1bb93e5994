package mcp

import (
	"math/rand/v2"
	"strings"
	"testing"
)

func TestEditKeepsAllElse(t *testing.T) {
	for _, c := range []struct{ content, old, replacement, want string }{
		{"\uFEFFa\r\nb\r\nc", "a\nb", "x\ny\nz", "\uFEFFx\r\ny\r\nz\r\nc"},
		{"a\r\nb\nc\r\n", "b", "x\r\ny", "a\r\nx\ny\nc\r\n"},
		{"a\r\nb", "b", "b\nc", "a\r\nb\r\nc"},
		{"a\r\nb\r\n", "\nb", "", "a\r\n"},
		{"caf\xe9 = 1\n", "1", "2", "caf\xe9 = 2\n"},
		{"\xff\xfea\x00\r\x00\n\x00", "a", "é\nb", "\xff\xfe\xe9\x00\r\x00\n\x00b\x00\r\x00\n\x00"},
		{"\xfe\xff\x00a", "a", "b", "\xfe\xff\x00b"},
	} {
		if got, err := edit([]byte(c.content), editArguments{Old: c.old, New: c.replacement}); err != nil || string(got.content) != c.want {
			t.Errorf("%q with %q for %q gave %q, %v; want %q", c.content, c.replacement, c.old, got.content, err, c.want)
		}
	}
}

func TestEditSaysWhyNot(t *testing.T) {
	for _, c := range []struct{ content, old, replacement, want string }{
		{"a\nb\na\n", "a", "c", "2 times, from line 1 to line 3"},
		{"aaa", "aa", "c", "2 times"},
		{"x\n\tif a:\n", "    if a:", "c", "line 2"},
		{"a", "b", "c", "not in it"},
		{"a", "", "c", "empty"},
		{"a", "a", "a", "same"},
		{"a\n", "\n", "\r\n", "line endings"},
		{"a\x00", "a", "b", "not text"},
		{"a\xe9", "a", "é", "not UTF-8"},
		{"\xff\xfea\x00\x00\xd8", "a", "b", "UTF-16"},
		{"a", "a", strings.Repeat("b", maxEditedBytes+1), "at most"},
	} {
		if _, err := edit([]byte(c.content), editArguments{Old: c.old, New: c.replacement}); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q for %q gave %v, want %q", c.content, c.old, err, c.want)
		}
	}
}

// Whichever ending a file has, an edit is that of its LF form, in that ending.
func TestEditIsReplaceAllInEitherEnding(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	text := func(most int) (text string) {
		for range random.IntN(most) {
			text += []string{"a", "é", "\n"}[random.IntN(3)]
		}
		return text
	}
	for range 5000 {
		content, old, replacement := text(12)+"\n"+text(12), text(4), text(4)
		ending := strings.NewReplacer("\n", []string{"\n", "\r\n"}[random.IntN(2)]).Replace
		got, err := edit([]byte(ending(content)), editArguments{Old: old, New: replacement, ReplaceAll: true})
		if isPossible := old != "" && old != replacement && strings.Contains(content, old); isPossible != (err == nil) {
			t.Fatalf("%q in %q: %v", old, content, err)
		}
		if want := ending(strings.ReplaceAll(content, old, replacement)); err == nil && (string(got.content) != want || got.count != strings.Count(content, old)) {
			t.Fatalf("%q with %q for %q gave %q in %d places, want %q", ending(content), replacement, old, got.content, got.count, want)
		}
	}
}
