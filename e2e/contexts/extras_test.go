package contexts_test

import (
	"strings"
	"testing"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/e2e/harness"
)

func TestValuesAsDataCostNoOutputUnderLimits(t *testing.T) {
	t.Parallel()
	// Each cell's text fits the limits, and so does one of its values as JSON, but not the two together.
	const code = "for _ in range(3): display({'key': 'x' * 60_000} if _ == 0 else ['y' * 50] * 1500)\nprint('the end')"
	s := newSession(t, harness.Shared(t), object{"limits": object{"output_bytes": 100_000, "output_bytes_per_second": 150_000, "history_bytes": 150_000}})
	second := must(s.CreateContext(t.Context(), &client.ContextOptions{Language: "python"}))(t)
	for _, context := range []string{"", second.ID, ""} {
		r := s.run("get_ipython().display_formatter.formatters['text/plain'].max_seq_length = 5\n"+code, options{Context: context})
		if len(r.Outputs) != 4 || r.Stdout+r.Stderr != "the end\n" || r.Outputs[0].JSON() == nil || r.Outputs[1].JSON() != nil {
			t.Errorf("in %q there are %d outputs, with the text %q", context, len(r.Outputs), r.Stdout+r.Stderr)
		}
	}
	if saved := s.g.Call(t, "GET", s.path()+"/notebook", nil).Expect(200).Text(); strings.Count(saved, `the end\n"`) != 2 {
		t.Errorf("the history lacks some text")
	}
}
