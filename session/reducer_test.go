package session_test

import (
	"encoding/json"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/session"
)

type messages = []*wire.Message

func reduce(all ...*wire.Message) []session.Output {
	var reducer session.Reducer
	for _, m := range all {
		reducer.Apply(m)
	}
	return reducer.Outputs()
}

func TestReducer(t *testing.T) {
	for name, c := range map[string]struct {
		in   messages
		want []string
	}{
		"merges a stream":                 {messages{stdout("a"), stdout("b"), stream("stderr", "c"), stdout("d")}, []string{"stdout:ab", "stderr:c", "stdout:d"}},
		"overwrites":                      {messages{stdout("x\n10% é"), stdout("\r"), stdout("█")}, []string{"stdout:x\n█0% é"}},
		"keeps CRLF lines":                {messages{stdout("a\r"), stdout("\nb\r\n")}, []string{"stdout:a\nb\n"}},
		"moves a bar":                     {messages{stream("stderr", "hi\n\r0%"), stdout("a\n"), stream("stderr", "\r50%"), stdout("b\n"), stream("stderr", "\r100%\n")}, []string{"stderr:hi\n", "stdout:a\nb\n", "stderr:100%\n"}},
		"moves one that ends in a return": {messages{stdout("1/2\r"), stream("stderr", "x\n"), stdout("2/2\r")}, []string{"stderr:x\n", "stdout:2/2"}},
		"moves no other line":             {messages{stdout("a"), stream("stderr", "x"), stdout("\r\n"), display("", "d"), stream("stderr", "\ry")}, []string{"stdout:a", "stderr:x", "stdout:\n", `:"d"`, "stderr:y"}},
		"nests bars":                      {messages{stdout("a\n\r0/2\n\r0/9\x1b[A\n\r9/9"), stdout("\x1b[A\r1/2\n\r   \x1b[A\r2/2\nz")}, []string{"stdout:a\n2/2\nz"}},
		"moves nested bars":               {messages{stream("stderr", "\r0\n\ra\n\rx\x1b[A\x1b[A"), stdout("p\n"), stream("stderr", "\n\n\ry\x1b[A\x1b[A\r1")}, []string{"stdout:p\n", "stderr:1\na\ny"}},
		"goes up only so far":             {messages{stdout("\r\x1b[A" + large("x") + "\na\x1b[A\rb")}, []string{"stdout:" + large("x") + "\nb"}},
		"backspaces":                      {messages{stdout("a\né"), stdout("\b\b\bc")}, []string{"stdout:a\nc"}},
		"clears":                          {messages{stdout("a"), clearOutput(false)}, []string{}},
		"waits to clear":                  {messages{display("d", "1"), clearOutput(true), update("d", "2")}, []string{`:"2"`}},
		"clears on output":                {messages{stdout("a"), clearOutput(true), stdout("b")}, []string{"stdout:b"}},
		"updates all":                     {messages{display("d", "1"), display("", "x"), display("d", "2"), update("d", "3"), update("", "y")}, []string{`:"3"`, `:"x"`, `:"3"`}},
		"forgets cleared":                 {messages{display("d", "1"), clearOutput(false), stdout("a"), update("d", "2")}, []string{"stdout:a"}},
		"ignores the rest":                {messages{message("status", `{}`), message("comm_msg", `{"data":{}}`)}, []string{}},
	} {
		t.Run(name, func(t *testing.T) { same(t, brief(reduce(c.in...)), c.want) })
	}
}

func TestStreamsMatchASimpleTerminal(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 1))
		all := messages{stdout("\r")}
		lines, row, cursor := [][]rune{nil}, 0, 0
		for range 12 {
			text := randomText(random)
			if seed%2 == 1 { // short enough for every line to be within reach
				text = strings.ReplaceAll(text, "xxx", "") + "↑" + pick(random, "", "↑", "\ra")
			}
			all = append(all, stdout(strings.ReplaceAll(text, "↑", "\x1b[A")))
			for _, c := range text {
				switch line := lines[row]; {
				case c == '\n':
					if row, cursor = row+1, 0; row == len(lines) {
						lines = append(lines, nil)
					}
				case c == '↑':
					if row > 0 {
						row, cursor = row-1, len(lines[row-1])
					}
				case c == '\r':
					cursor = 0
				case c == '\b' && cursor > 0:
					lines[row], cursor = slices.Delete(line, cursor-1, cursor), cursor-1
				case c != '\b':
					lines[row], cursor = slices.Replace(line, cursor, min(cursor+1, len(line)), c), cursor+1
				}
			}
		}
		want := string(lines[0])
		for _, line := range lines[1:] {
			want += "\n" + string(line)
		}
		if got := reduce(all...)[0].Text; got != want {
			t.Fatalf("seed %d: got %q, want %q", seed, got, want)
		}
	}
}

func TestPartsAreBounded(t *testing.T) {
	part := `{"output_type":"error","traceback":[` + strings.Repeat(`"",`, 3999) + `""]}`
	if parts := reduce(message("display_data", `{"data":{},"parts":[`+strings.Repeat(part+",", 99)+part+`]}`))[0].Parts; len(parts) == 0 || len(parts) > 40 {
		t.Errorf("%d parts are kept", len(parts))
	}
}

func TestOddContentIsStoredAsSoundJSON(t *testing.T) {
	onBothStores(t, func(r *rig) {
		deep := strings.Repeat("[", 9997) + strings.Repeat("]", 9997)
		w := r.writer("s")
		w.run("",
			message("stream", `{"name":7,"text":"a\ud800\u0000"}`),
			message("stream", `{"text":["x"]}`),
			message("execute_result", `{"data":{"a":"\uDC00\\","n": [1e999, 12345678901234567890123],"d":`+deep+`},"metadata":[],"execution_count":"1","transient":3}`),
			message("error", `{"ename":{},"evalue":"v","traceback":[1,"t"]}`),
		)
		same(r, w.read(1).Outputs, json.RawMessage(`[
			{"output_type":"stream","name":"stdout","text":"a�\u0000"},
			{"output_type":"execute_result","data":{"a":"�\\","d":"[This value is nested too deeply for the history.]","n":[1e999,12345678901234567890123]},"metadata":{}},
			{"output_type":"error","evalue":"v","traceback":["","t"]}]`))
	})
}

func TestAnyMemberMayHaveAnyType(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	recorder := session.NewRecorder(session.RecorderLimits{OutputBytes: 2000})
	recorder.Hide(`"`)
	recorder.Begin(session.Execution{Number: 1})
	for range 3000 {
		content := map[string]json.RawMessage{}
		for _, key := range strings.Fields("name text data metadata transient wait ename evalue traceback execution_count") {
			content[key] = []byte(pick(random, `null`, `true`, `-1.5`, `"\ud800\r\"\\"`, `[[],"\b"]`, `{"display_id":"d"}`, `{"display_id":{"\\":"\""}}`))
		}
		msgType := pick(random, "stream", "display_data", "update_display_data", "execute_result", "error", "clear_output")
		recorder.Observe(1, message(msgType, asJSON(content)))
		if encoded := asJSON(recorder.Drain()); strings.Contains(encoded, `\ud800`) {
			t.Fatalf("a lone surrogate is left in %s", encoded)
		}
	}
}

func TestTimelineMatchesASetOfAncestors(t *testing.T) {
	type state struct {
		timeline  session.Timeline
		ancestors []uint64
	}
	random := rand.New(rand.NewPCG(1, 3))
	past := []state{{}}
	for range 300 {
		now := past[len(past)-1]
		if random.IntN(3) == 0 {
			earlier := pick(random, past...)
			now = state{now.timeline.RolledBackTo(earlier.timeline), earlier.ancestors}
		} else {
			now.timeline.Last++
			now.ancestors = append(slices.Clone(now.ancestors), now.timeline.Last)
		}
		past = append(past, now)
	}
	for _, s := range past {
		for n := uint64(1); n <= s.timeline.Last; n++ {
			if s.timeline.IsUndone(n) == slices.Contains(s.ancestors, n) {
				t.Fatalf("%+v is wrong about %d, given the ancestors %v", s.timeline, n, s.ancestors)
			}
		}
	}
}
