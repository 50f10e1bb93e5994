package rawjson

import (
	"encoding/json"
	"math/rand/v2"
	"strings"
	"testing"
)

func TestNonFiniteNumbersAreFoundOnlyOutsideStrings(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		var saved, finite []string
		for range random.IntN(8) {
			if word := []string{"NaN", "Infinity", "-Infinity", "-1", ""}[random.IntN(5)]; word == "-1" {
				saved, finite = append(saved, word), append(finite, word)
			} else if word != "" {
				saved, finite = append(saved, word), append(finite, "null")
			}
			var text string
			for range random.IntN(4) {
				text += []string{`"`, `\`, "NaN", ",-Infinity,"}[random.IntN(4)]
			}
			quoted, _ := json.Marshal(text)
			saved, finite = append(saved, string(quoted)), append(finite, string(quoted))
		}
		data := []byte("[" + strings.Join(saved, ",") + "]")
		if got := Finite(data); string(got) != "["+strings.Join(finite, ",")+"]" {
			t.Fatalf("%s became %s", data, got)
		}
		if quoted, restore := QuoteNonFinite(data); !json.Valid(quoted) || string(restore(quoted)) != string(data) {
			t.Fatalf("%s was quoted as %s", data, quoted)
		}
		if cut := data[:random.IntN(len(data))]; json.Valid(Finite(cut)) {
			t.Fatalf("%s became whole", cut)
		}
	}
}
