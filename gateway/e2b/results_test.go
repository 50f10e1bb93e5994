package e2b

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"testing"
	"unicode"
)

func TestLineIsOneASCIILineThatReadsBack(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		runes := make([]rune, random.IntN(20))
		for i := range runes {
			runes[i] = random.Int32N([]rune{0x80, 0x3000, unicode.MaxRune}[random.IntN(3)])
		}
		text := string(runes)
		sent := line(object{"text": text})
		var got struct{ Text string }
		if err := json.Unmarshal(sent, &got); err != nil || got.Text != text {
			t.Fatalf("%q came back as %q: %v", text, got.Text, err)
		}
		if bytes.IndexFunc(sent, func(r rune) bool { return r == '\n' || r > unicode.MaxASCII }) != len(sent)-1 {
			t.Fatalf("%q is not one line of ASCII", sent)
		}
	}
}

func TestTablesThatColumnsCannotHoldAreLeftOut(t *testing.T) {
	for given, want := range map[string]string{
		`{"columns": [{"name": "a"}, {"name": "b"}], "rows": [[1, "x"], [null, "y"]]}`: `{"a":[1,null],"b":["x","y"]}`,
		`{"columns": [{"name": "a"}], "rows": []}`:                                     `{"a":[]}`,
		`{"columns": [{"name": "a"}, {"name": "a"}], "rows": [[1, 2]]}`:                `null`,
		`{"columns": [{"name": "a"}, {"name": "b"}], "rows": [[1]]}`:                   `null`,
	} {
		var frame table
		if err := json.Unmarshal([]byte(given), &frame); err != nil {
			t.Fatal(err)
		}
		if got, _ := json.Marshal(frame.byColumns()); string(got) != want {
			t.Errorf("%s gave %s, want %s", given, got, want)
		}
	}
}
