package wire

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestPlainLengthStopsAtEachSpecialByteAnywhere(t *testing.T) {
	for _, filler := range []byte{' ', '!', '#', ']', 0x7f, 0x80, 0xa2, 0xdc, 0xff} {
		for c := range 256 {
			for at := range 19 {
				text, want := bytes.Repeat([]byte{filler}, 19), 19
				if text[at] = byte(c); c < ' ' || c == '"' || c == '\\' {
					want = at
				}
				if got := plainLength(text); got != want {
					t.Fatalf("plainLength(%q) = %d, want %d", text, got, want)
				}
			}
		}
	}
}

func FuzzStreamTextAgreesWithEncodingJSON(f *testing.F) {
	for _, seed := range []string{
		"", "one line, longer than a word\n", "\x00\x1b[0m\"\\\b\f\r\t/é\u2028😀", "\xff\xc3", `\`, `\\`, `\n\"\t`, `\x`, `\u0041`, `\/`,
		`a","text":"b`, `a"} {"b":"`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		type stream struct{ Name, Text string }
		made, spelt := StreamContent("stderr", []byte(text)), []byte(`{"name":"stdout","text":"`+text+`"}`)
		var parsed stream
		if err := json.Unmarshal(made, &parsed); err != nil || utf8.ValidString(text) && parsed != (stream{"stderr", text}) {
			t.Fatalf("%q became %q, which reads as %q, %v", text, made, parsed, err)
		}
		if _, _, ok := StreamText(made); !ok && utf8.ValidString(text) && !strings.Contains(string(made), `\u`) {
			t.Fatalf("%q was not read quickly", made)
		}
		for _, content := range [][]byte{made, spelt, spelt[:len(spelt)-1], []byte(text)} {
			err := json.Unmarshal(content, &parsed)
			if _, _, ok := cutStream(content); ok && err != nil {
				t.Fatalf("%q passed as valid: %v", content, err)
			}
			if name, text, ok := StreamText(content); ok && parsed != (stream{name, text}) {
				t.Fatalf("%q was read as %q, %q, not %q", content, name, text, parsed)
			}
		}
	})
}
