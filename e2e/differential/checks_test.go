package differential_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

// These test the test: that it can fail, and that its list is sound.

func TestEachDifferenceHasAProgramAndAReason(t *testing.T) {
	programs := map[string]bool{}
	for _, theme := range readThemes(t) {
		for _, p := range theme.programs {
			name := theme.name + "/" + p.name
			if programs[name] {
				t.Errorf("two programs are named %s", name)
			}
			programs[name] = true
		}
	}
	if len(programs) < 150 {
		t.Errorf("only %d programs were read", len(programs))
	}
	differences := readDifferences(t)
	for i, d := range differences {
		overlaps := func(other difference) bool {
			return other.Program == d.Program && (other.Ipykernel == d.Ipykernel || other.Ipykernel == 0 || d.Ipykernel == 0)
		}
		if !programs[d.Program] || d.Reason == "" || slices.ContainsFunc(differences[:i], overlaps) {
			t.Errorf("the difference of %q has no program or no reason, or is listed twice", d.Program)
		}
	}
}

func TestOnlyTheListedDifferencePasses(t *testing.T) {
	listed := difference{Program: "p", Cellblock: "x\n", Stock: "b\n"}
	for _, c := range []struct {
		cellblock string
		listed    difference
		want      string
	}{
		{"a b c", difference{}, "<nil>"},
		{"a x c", listed, "<nil>"},
		{"a x c", difference{}, "the kernels differ"},
		{"a b", difference{}, "the kernels differ"},
		{"a b c c", difference{}, "the kernels differ"},
		{"a c b", difference{}, "the order differs"},
		{"c x a", listed, "the order differs"},
		{"a y c", listed, "not as listed"},
		{"a x c d", listed, "not as listed"},
		{"a b c", listed, "has gone"},
	} {
		if err := compare(strings.Fields(c.cellblock), []string{"a", "b", "c"}, c.listed); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%+v gave %v", c, err)
		}
	}
}

func output(msgType string, content harness.Object) harness.Message {
	return harness.Request("iopub", msgType, content)
}

func printed(stream, text string) harness.Message {
	return output("stream", harness.Object{"name": stream, "text": text})
}

func TestAProgramMustDoWhatItSays(t *testing.T) {
	reply := output("execute_reply", harness.Object{"status": "ok", "execution_count": 1, "payload": []any{}})
	typo := output("error", harness.Object{"ename": "NameError"})
	for _, c := range []struct {
		cell    cell
		message harness.Message
		want    string
	}{
		{cell{}, printed("stdout", "1"), "<nil>"},
		{cell{shows: []string{"NameError"}}, typo, "<nil>"},
		{cell{}, output("execute_input", harness.Object{"code": "x = 1"}), "shows nothing"},
		{cell{}, typo, "doesn't say what it shows"},
		{cell{}, printed("stderr", "Exception in thread"), "doesn't say what it shows"},
		{cell{shows: []string{"KeyError"}}, typo, "doesn't show"},
		{cell{answers: []string{"unasked"}}, printed("stdout", "1"), "before its input"},
		{cell{isInterrupted: true}, printed("stdout", "1"), "its interrupt"},
	} {
		err := checkMeaning(&run{turns: []*turn{{cell: c.cell, messages: []harness.Message{c.message, reply}}}})
		if !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%+v gave %v", c, err)
		}
	}
}

func TestTheCuttingOfStreamsIsAllThatIsLost(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	want := []string{"1 stdout: ab", "1 stdout: c", "1 stderr: xyz", "1 clear_output: ={}", "1 stdout: d"}
	for range 200 {
		var messages []harness.Message
		for left := map[string]string{"stdout": "ab\nc", "stderr": "xyz"}; left["stdout"]+left["stderr"] != ""; {
			name := []string{"stdout", "stderr"}[random.IntN(2)]
			if text := left[name]; text != "" {
				cut := 1 + random.IntN(len(text))
				messages, left[name] = append(messages, printed(name, text[:cut])), text[cut:]
			}
		}
		messages = append(messages, output("clear_output", harness.Object{}), printed("stdout", "d"))
		if got := (&run{turns: []*turn{{messages: messages}}}).transcript(); !slices.Equal(got, want) {
			t.Fatalf("%v gave %q", messages, got)
		}
	}
}
