package remote

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/internal/render"
)

func TestPlainWordsUndoQuoting(t *testing.T) {
	random, letters := rand.New(rand.NewPCG(1, 2)), []rune("ab é/-='\"\\$`;\n\t*#")
	for range 2000 {
		words, script := []string{"/server"}, "exec /server"
		for range random.IntN(4) {
			var word strings.Builder
			for range random.IntN(5) {
				word.WriteRune(letters[random.IntN(len(letters))])
			}
			words, script = append(words, word.String()), script+" "+render.ShellWord(word.String())
		}
		if got := plainWords(script); !slices.Equal(got, words) {
			t.Fatalf("%q gave %q, want %q", script, got, words)
		}
	}
}

func TestPlainWordsLeaveTheRestToAShell(t *testing.T) {
	for _, script := range []string{"a; b", "a\nb", "a $HOME", `a "$HOME"`, "a >b", "a *", "a 'b", "a &", "a ~", "exec", " "} {
		if got := plainWords(script); len(got) > 0 {
			t.Errorf("%q gave %q", script, got)
		}
	}
}
