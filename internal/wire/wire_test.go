package wire

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"
)

func randomMessage(random *rand.Rand) *Message {
	m := New([]Channel{Shell, Stdin, Control}[random.IntN(3)], "comm_msg", "s\"é", nil, map[string]any{"n": random.Uint64(), "<": "\u2028"})
	for range random.IntN(4) {
		buffer := make([]byte, random.IntN(40))
		for i := range buffer {
			buffer[i] = byte(random.Uint32())
		}
		m.Buffers = append(m.Buffers, buffer)
	}
	return m
}

func encodeDefault(m *Message) []byte {
	pieces, _ := FrameDefault(nil, m)
	return bytes.Join(pieces, nil)
}

func encodeV1(m *Message) []byte { return bytes.Join(FrameV1(nil, m), nil) }

func TestFramingsRoundTrip(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 500 {
		m := randomMessage(random)
		fromDefault, defaultErr := DecodeDefault(encodeDefault(m))
		fromV1, v1Err := DecodeV1(encodeV1(m))
		if defaultErr != nil || v1Err != nil {
			t.Fatal(defaultErr, v1Err)
		}
		for _, got := range []*Message{fromDefault, fromV1} {
			if !slices.EqualFunc(got.Parts(), m.Parts(), bytes.Equal) || got.ID != m.ID || got.Session != m.Session || got.IsHandmade {
				t.Fatalf("%q came back as %q", m.Parts(), got.Parts())
			}
		}
	}
}

// FuzzFrames holds that whatever a client sends is refused, or becomes a message
// that is fit for a kernel, and that an error's parent is fit for a client.
func FuzzFrames(f *testing.F) {
	random := rand.New(rand.NewPCG(2, 2))
	for range 200 {
		m := randomMessage(random)
		for _, frame := range [][]byte{encodeDefault(m), encodeV1(m)} {
			frame[random.IntN(len(frame))] = byte(random.Uint32())
			f.Add(frame[:len(frame)-random.IntN(2)*random.IntN(len(frame))])
		}
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		fromDefault, _ := DecodeDefault(frame)
		fromV1, _ := DecodeV1(frame)
		for _, m := range []*Message{fromDefault, fromV1, Identify(frame)} {
			if m == nil {
				continue
			}
			if text := bytes.Join(appendJSON(nil, m), nil); !json.Valid(text) || !utf8.Valid(text) || m.Type == "" || m.Channel == IOPub {
				t.Fatalf("%q became %q", frame, text)
			}
		}
	})
}

func TestSplitStreamKeepsTheText(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 3))
	tokens := []string{"a", "é", "😀", `\n`, `\\`, `\"`, `\u00e9`, `\ud83d\ude00`, `\uD83D\uDE00`, `\\u`, `\udcff`, `\ud83d`}
	for range 2000 {
		var inside strings.Builder
		for range random.IntN(60) {
			inside.WriteString(tokens[random.IntN(len(tokens))])
		}
		m := New(IOPub, "stream", "s", nil, json.RawMessage(`{"text": "`+inside.String()+`", "name": "stderr"}`))
		limit, joined, ids := 12+random.IntN(20), "", map[string]bool{}
		pieces := splitStream(m, limit)
		for _, piece := range pieces {
			joined += Text(piece.Content, "text")
			ids[Text(piece.Header, "msg_id")] = true
			if len(Field(piece.Content, "text")) > limit+2 || Text(piece.Content, "name") != "stderr" {
				t.Fatalf("a piece for limit %d is %s", limit, piece.Content)
			}
		}
		if joined != Text(m.Content, "text") || len(ids) != len(pieces) {
			t.Fatalf("%s came back as %q", m.Content, joined)
		}
	}
}

func TestKernelPartsAreRepairedOrRefused(t *testing.T) {
	parts := func(header, content string) [][]byte {
		return [][]byte{[]byte("iopub"), []byte(header), []byte("null"), nil, []byte(content)}
	}
	m, err := FromParts(parts(`{"msg_type":"stream"}`, "{\"text\":\"a\xffb\"}"))
	if err != nil || Text(m.Content, "text") != "a\uFFFDb" || string(m.Parent)+string(m.Metadata) != "{}{}" {
		t.Fatalf("%q, %v", m.Parts(), err)
	}
	if m, err := FromParts(parts(`{"msg_type":"stream"}`, `{"x": NaN}`)); m == nil || err == nil {
		t.Errorf("bad content gave %v, %v", m, err)
	}
	for _, header := range []string{`{}`, `[]`, `{"msg_type": 1}`, `{"msg_type":"` + strings.Repeat("x", maxHeaderBytes) + `"}`} {
		if m, err := FromParts(parts(header, "{}")); m != nil || err == nil {
			t.Errorf("the header %.30s was accepted", header)
		}
	}
}

func TestTimeAlwaysHasSixDigits(t *testing.T) {
	if got := FormatTime(time.Date(2026, 1, 2, 4, 4, 5, 0, time.FixedZone("", 3600))); got != "2026-01-02T03:04:05.000000Z" {
		t.Fatal(got)
	}
}

func TestASmallPartKeepsNoLargeFrameAlive(t *testing.T) {
	m := New(Shell, "x_request", "s", nil, struct{}{})
	m.Buffers = [][]byte{{1}, make([]byte, 1<<20), nil}
	frame := encodeV1(m)
	got, err := DecodeV1(frame)
	if clear(frame); err != nil || !slices.EqualFunc(got.Parts(), m.Parts(), bytes.Equal) {
		t.Fatalf("a part changed with its frame: %.60q, %v", got.Parts(), err)
	}
	if empty := (&Message{Buffers: make([][]byte, 1000)}); empty.Size() < 24*1000 {
		t.Fatalf("1000 empty buffers count as %d bytes", empty.Size())
	}
}
