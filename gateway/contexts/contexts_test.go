package contexts

import (
	"encoding/json"
	"errors"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/kernels/limits"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/session"
)

func TestALanguageChoosesAKernelspec(t *testing.T) {
	own := images.Image{KernelspecName: "deno", Kernel: images.Kernelspec{Argv: []string{"deno"}, Language: "TypeScript"}}
	all := catalogueOf(own, []link.Kernelspec{
		{Name: "deno", Content: json.RawMessage(`{"argv": ["another"], "language": "typescript"}`)},
		{Name: "ir", Content: json.RawMessage(`{"argv": ["R"], "language": "R"}`)},
		{Name: "venv", Content: json.RawMessage(`{"argv": ["python", "-m", "ipykernel_launcher"], "language": "python"}`)},
		{Name: "empty", Content: json.RawMessage(`{"language": "c"}`)},
		{Name: "a\nb", Content: json.RawMessage(`{"argv": ["c"], "language": "c"}`)},
		{Name: strings.Repeat("c", 65), Content: json.RawMessage(`{"argv": ["c"], "language": "c"}`)},
		{Name: "main", Content: json.RawMessage(`{"argv": ["c"], "language": "c"}`)},
	})
	for language, want := range map[string]string{"": "deno", "ts": "deno", "js": "deno", " R ": "R", "ir": "R", "py": "python"} {
		spec, err := all.choose(language, "")
		if err != nil || spec.Argv[0] != want || spec.isMain != (want == "deno") || spec.contextIn("/").IsOurs != (want == "python") {
			t.Errorf("%q chose %+v (%v)", language, spec, err)
		}
	}
	if _, err := all.choose("c", ""); !errors.Is(err, kernels.ErrInvalid) || !strings.Contains(err.Error(), "r (kernelspec ir)") {
		t.Errorf("a missing language gave %v", err)
	}
}

func TestASessionsPendingRunsAreBounded(t *testing.T) {
	s, k := New(nil), &kernels.Kernel{}
	leave, _ := s.admit(k, maxPendingBytes)
	if _, err := s.admit(k, 1); !errors.Is(err, kernels.ErrBusy) {
		t.Errorf("one byte too many gave %v", err)
	}
	if leave(); len(s.pending) != 0 {
		t.Errorf("it keeps %v", s.pending)
	}
	for i := range maxPendingRuns + 1 {
		if _, err := s.admit(k, 0); (err != nil) != (i == maxPendingRuns) {
			t.Fatalf("run %d gave %v", i, err)
		}
	}
}

type noRateLimit struct{}

func (noRateLimit) AdmitBeside(int) *limits.Hit { return nil }
func (noRateLimit) AdmitExtrasBeside(int) bool  { return true }
func (noRateLimit) LogLimit(string, any)        {}

// Whatever a kernel says, a run's output is bounded, and only its own reply makes it succeed.
func TestAnAccountHoldsAgainstAnyMessages(t *testing.T) {
	const limit, mostOfOthers = 2000, 2000
	types := []string{"stream", "display_data", "execute_result", "error", "clear_output", "status", "execute_reply", "comm_open"}
	contents := []string{
		`{"status": "ok", "payload": [{"source": "page"}, 3], "execution_count": "x"}`, `{"status": "error", "ename": 1, "payload": 5}`,
		`{"name": "stdout", "text": "` + strings.Repeat("x", 500) + `"}`, `[`, `null`, "\xff",
	}
	for seed := range uint64(300) {
		random, shown, succeeded := rand.New(rand.NewPCG(seed, 0)), 0, false
		request, earlier := Cell{}.request(), Cell{}.request()
		a := account{session: noRateLimit{}, limits: session.Limits{OutputBytes: limit}, request: request, observe: func(m *wire.Message) {
			if shown += len(m.Content); !m.IsOutput() || (m.ParentID != request.ID && m.Type == "error") {
				t.Errorf("seed %d shows a %s of %s", seed, m.Type, m.ParentID)
			}
		}}
		for range random.IntN(100) {
			m := wire.New(wire.IOPub, types[random.IntN(len(types))], "", []*wire.Message{request, earlier, nil}[random.IntN(3)], nil)
			if m.Content = []byte(contents[random.IntN(len(contents))]); m.Type == "execute_reply" {
				m.Channel, succeeded = wire.Shell, succeeded || (m.ParentID == request.ID && string(m.Content) == contents[0])
			}
			a.take(m.Parts())
		}
		if ran := a.result(link.RunEnd{}, "").Execution; shown > limit+mostOfOthers || (ran.Status == session.StatusOK && !succeeded) {
			t.Errorf("seed %d shows %d bytes, and ends %s", seed, shown, ran.Status)
		}
	}
}
