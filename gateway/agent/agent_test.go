package agent

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/session"
)

func message(msgType string, content map[string]any) *wire.Message {
	return wire.New(wire.IOPub, msgType, "", nil, content)
}

func printed(text string) *wire.Message { return message("stream", map[string]any{"text": text}) }

func TestCollectorKeepsHeadAndTailAndCountsTheRest(t *testing.T) {
	for seed := range uint64(4) {
		random := rand.New(rand.NewPCG(seed, 0))
		c, all := collector{limit: MinOutputBytes + random.IntN(50_000)}, strings.Builder{}
		for line := 0; all.Len() < 3<<20; line++ {
			text := fmt.Sprintln(line, strings.Repeat("é€", random.IntN(6000)))
			all.WriteString(text)
			c.apply(printed(text))
		}
		if held := sizeOf(c.reducer.Outputs()); held > c.limit+DefaultOutputBytes {
			t.Fatalf("seed %d: %d bytes are held", seed, held)
		}
		got := c.outputs()
		if len(got) != 3 || sizeOf(got) > c.limit || sizeOf(got) < c.limit-100 {
			t.Fatalf("seed %d: %d outputs of %d bytes, for a limit of %d", seed, len(got), sizeOf(got), c.limit)
		}
		head, tail := got[0].Text, got[2].Text
		if !strings.HasPrefix(all.String(), head) || !strings.HasSuffix(all.String(), tail) || !utf8.ValidString(head) || !utf8.ValidString(tail) {
			t.Fatalf("seed %d: these are not the two ends", seed)
		}
		if lost := gapOf(got[1]).Total; int(lost) != all.Len()-len(head)-len(tail) {
			t.Fatalf("seed %d: %d bytes are said to be lost", seed, lost)
		}
	}
}

func TestOnlyTheFinalFormCountsTowardsTheCap(t *testing.T) {
	c, bar := collector{limit: 2000}, strings.Repeat("#", 1000)
	c.apply(printed(strings.Repeat("x", 2<<20)))
	c.apply(message("clear_output", map[string]any{"wait": true}))
	for i := range 1500 {
		c.apply(printed(fmt.Sprintf("\r%s %d", bar, i)))
	}
	if got := c.outputs(); len(got) != 1 || got[0].Text != bar+" 1499" {
		t.Fatalf("got %.200v", got)
	}
}

func TestWarnings(t *testing.T) {
	for code, want := range map[string]string{
		"x = 1\nimport os, subprocess as sp":            "subprocess:2 ",
		"from urllib.request import urlopen\neval('1')": "network:1 dynamic_code:2 ",
		"if x:\r\n    !ls":                              "subprocess:2 ",
		"%%bash\nls":                                    "subprocess:1 ",
		"'''\nimport socket\n'''\nos.system('a')":       "subprocess:4 ",
		"# eval(x)\nmodel.eval()\ns = 'exec(\\')'\nx\\": "",
	} {
		got := ""
		for _, w := range findWarnings(code) {
			got += fmt.Sprintf("%s:%d ", w.Kind, w.Line)
		}
		if got != want {
			t.Errorf("%q gave %q, want %q", code, got, want)
		}
	}
}

func TestAContextFitsAnySize(t *testing.T) {
	var variables []session.Variable
	for i := range 300 {
		variables = append(variables, session.Variable{Name: fmt.Sprint("é", i), Kind: []string{"value", "module", "class"}[i%3], Preview: strings.Repeat("€", i)})
	}
	failed := session.Execution{Code: strings.Repeat("é\n", 900), Status: session.StatusError, Error: &session.Failure{Name: "KeyError"}}
	sections := append(variableSections(variables), cellSections([]session.Execution{failed}, 0)...)
	for room := 100; room < 5000; room += 7 {
		if text := layOut(sections, room); len(text) > room || !utf8.ValidString(text) || (room > 400 && !strings.Contains(text, "KeyError")) {
			t.Fatalf("in %d bytes: %q", room, text)
		}
	}
}

func TestTheRegistryIsBounded(t *testing.T) {
	s := New(nil, slog.Default(), "")
	executions := map[string]*Execution{}
	s.executions[nil] = executions
	end := func(id, size int) {
		s.retire(s.register(&Execution{id: fmt.Sprint(id), events: eventLog{bytes: size}, result: &Result{}}))
	}
	for id := range maxKept + 10 {
		end(id, 0)
	}
	if len(executions) != maxKept {
		t.Fatalf("%d executions are kept", len(executions))
	}
	end(-1, maxKeptBytes/2)
	if end(-2, maxKeptBytes/2); len(executions) != 1 {
		t.Fatalf("%d executions are kept past the bound on bytes", len(executions))
	}
	if s.trim(time.Now().Add(maxKeptAge)); len(executions) != 0 || s.keptBytes != 0 {
		t.Fatalf("%d executions and %d bytes are kept past their age", len(executions), s.keptBytes)
	}
}

func TestALargeWidgetKeepsItsEndsAndIsCountedOnce(t *testing.T) {
	c, text := collector{limit: 4096}, "head"+strings.Repeat("x", DefaultOutputBytes)+"tail"
	parts := []session.Output{{Type: "stream", Name: "stdout", Text: text}, {Type: "display_data", Data: map[string]json.RawMessage{"image/png": quote("UE5H")}}}
	for _, msgType := range []string{"display_data", "update_display_data", "update_display_data"} {
		c.apply(wire.New(wire.IOPub, msgType, "", nil, map[string]any{
			"widget": "w", "parts": parts, "data": map[string]string{"text/plain": text}, "transient": map[string]string{"display_id": "w"},
		}))
	}
	got := c.outputs()
	if len(got) != 4 || got[1].DisplayID != gapID || got[3].Data["image/png"] == nil {
		t.Fatalf("the outputs are %.500v", got)
	}
	if kept := got[0].Text + got[2].Text; strings.ReplaceAll(kept, "x", "") != "headtail" || int(gapOf(got[1]).Total) != len(text)-len(kept) {
		t.Errorf("%d bytes are kept, and %d omitted, of %d", len(kept), gapOf(got[1]).Total, len(text))
	}
}
