package session

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/internal/wire"
)

func TestCleaningChangesOnlySpacesAndBrokenText(t *testing.T) {
	nested := func(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }
	const tooDeep = `"[This value is nested too deeply for the history.]"`
	for raw, want := range map[string]string{
		`{ "b" : 1.50e+400 , "a" : [ -0, { }, null ], "b" : true }`: `{"b":1.50e+400,"a":[-0,{},null],"b":true}`,
		`[" , : \\", "\u00e9\/<"]`:                                  `[" , : \\","\u00e9\/<"]`,
		`{"\ud800": "\uD83D\uDE00\udc00"}`:                          "{\"\uFFFD\":\"😀\uFFFD\"}",
		"\"a\xffb\"":                                                "\"a\uFFFDb\"",
		nested(maxDepth):                                            nested(maxDepth),
		nested(maxDepth + 1):                                        tooDeep,
		nested(20_000):                                              tooDeep,
	} {
		if got := (Cleaner{}).JSON([]byte(raw), false); string(got) != want {
			t.Errorf("%.80s gave %.80s, want %.80s", raw, got, want)
		}
	}
}

func TestAShortSecretIsHiddenInValuesButNotInNames(t *testing.T) {
	var c Cleaner
	c.secrets.add("pin")
	c.secrets.add("long secret")
	want := strings.ReplaceAll(`{"pin":["*",{"pin":"*"},"*"],"*":1}`, "*", Mask)
	if got := c.JSON([]byte(`{"pin": ["pin", {"pin": "p\u0069n"}, "pin"], "long secret": 1}`), false); string(got) != want {
		t.Errorf("got %s", got)
	}
}

// BenchmarkReadEvent reads displays of about 4 MB.
func BenchmarkReadEvent(b *testing.B) {
	var numbers bytes.Buffer
	for i := range 100_000 {
		fmt.Fprintf(&numbers, `{"x": %d, "y": 0.%d, "z": "a"}, `, i, 7919*i)
	}
	for name, value := range map[string]string{
		"image":   `"` + strings.Repeat("iVBORw0K", 1<<19) + `"`,
		"table":   `"` + strings.Repeat(`<tr>\n<td class=\"a\">é</td></tr>`, 1<<17) + `"`,
		"numbers": "[" + numbers.String() + "0]",
	} {
		message := &wire.Message{Content: json.RawMessage(`{"data": {"text/x": ` + value + `}, "metadata": {}}`)}
		message.Type = "display_data"
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(message.Content)))
			for b.Loop() {
				readEvent(message, new(masker))
			}
		})
	}
}
