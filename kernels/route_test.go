package kernels

import (
	"testing"

	"github.com/cellblock/cellblock/internal/wire"
)

func TestASubmissionAdoptsOnlyWhatAddsToItsOutput(t *testing.T) {
	notebooks, submission := &execution{}, &execution{run: &Run{}}
	k := &Kernel{}
	k.running = []*execution{notebooks, submission}
	for kind, want := range map[string]*execution{
		"stream": submission, "display_data": submission, "update_display_data": submission,
		"clear_output": nil, "error": nil, "execute_result": nil,
	} {
		if k.adopter(&wire.Message{Type: kind, ParentType: "execute_request"}) != want {
			t.Errorf("an earlier cell's %s goes to the wrong place", kind)
		}
	}
	if k.adopter(&wire.Message{Type: "stream", ParentType: "comm_msg"}) != nil {
		t.Error("a widget's callback is taken for the submission's work")
	}
	k.running = k.running[:1]
	if k.adopter(&wire.Message{Type: "stream", ParentType: "execute_request"}) != nil {
		t.Error("a notebook's cell takes another cell's output")
	}
}
