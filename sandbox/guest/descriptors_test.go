package guest

import (
	"context"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestDescriptorsGiveAllTextInWholeCharactersAtItsMark(t *testing.T) {
	got := map[string]*strings.Builder{"stdout": {}, "stderr": {}}
	var lastWords strings.Builder
	var lastParent string
	d := &descriptors{lastWords: &lastWords, publish: func(name string, text, parent []byte) {
		if !utf8.Valid(text) || len(text) > mergedTextBytes {
			t.Errorf("a piece of %d bytes is cut badly", len(text))
		}
		got[name].Write(text)
		lastParent = string(parent)
	}}
	alive, died := context.WithCancel(t.Context())
	defer died()
	writers, err := d.open(alive)
	if err != nil {
		t.Fatal(err)
	}
	text := strings.Repeat("aé€😀", 100_000)
	random := rand.New(rand.NewPCG(12, 12))
	for i, name := range []string{"stdout", "stderr"} {
		defer writers[i].Close()
		for at := 0; at < len(text); {
			count, err := writers[i].WriteString(text[at:min(len(text), at+random.IntN(1<<random.IntN(18))+1)])
			if err != nil {
				t.Fatal(err)
			}
			if at += count; random.IntN(3) == 0 {
				d.mark([]byte("cell"))
				if behind := at - got[name].Len(); behind >= utf8.UTFMax || got[name].Len() > 0 && lastParent != "cell" {
					t.Fatalf("a mark left %d bytes, with the parent %q", behind, lastParent)
				}
			}
		}
	}
	died()
	d.close()
	if got["stdout"].String() != text || got["stderr"].String() != text || lastWords.String() != text {
		t.Fatalf("of %d bytes, %d and %d came, and %d last words", len(text), got["stdout"].Len(), got["stderr"].Len(), lastWords.Len())
	}
}
