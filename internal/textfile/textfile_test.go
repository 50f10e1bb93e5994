package textfile

import (
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestOnlyAMarkChangesTheEncoding(t *testing.T) {
	for saved, want := range map[string]string{
		"": "", "é": "é", "\uFEFF": "", "\uFEFFé\r\n": "é\r\n", "\xff\xfe\xe9\x00": "é", "\xfe\xff\x00\xe9": "é",
		"caf\xe9": "caf\xe9", "\uFEFFcaf\xe9": "caf\xe9", "a\x00b\x00": "a\x00b\x00",
	} {
		if got := string(Decode([]byte(saved))); got != want {
			t.Errorf("%q gave %q, want %q", saved, got, want)
		}
	}
}

func TestAReaderGivesValidTextOfAnyBytes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"\uFEFF", "\xff\xfe", "\xfe\xff", "a", "é", "\x80", "\xd8", "\x00", strings.Repeat("\x80", 5000)}
	for range 500 {
		saved := ""
		for range random.IntN(6) {
			saved += pieces[random.IntN(len(pieces))]
		}
		read, err := io.ReadAll(NewReader(strings.NewReader(saved)))
		if whole := Decode([]byte(saved)); err != nil || !utf8.Valid(read) || (utf8.Valid(whole) && string(read) != string(whole)) {
			t.Fatalf("%.40q gave %.40q: %v", saved, read, err)
		}
	}
}
