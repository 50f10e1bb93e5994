package kernels

import (
	"testing"
	"time"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels/cells"
)

func TestASubmissionAdoptsOnlyWhatAddsToItsOutput(t *testing.T) {
	k := &Kernel{}
	run := func(client, subshell string) *cells.Cell {
		c := cells.New(client, &wire.Message{Subshell: subshell}, "", nil)
		if c.Client = client; k.cells.Accept(c, time.Now()) != nil || k.cells.Next(cells.Conditions{Kernel: cells.Live, MayStartCell: true, MayStartJob: true}).Cell != c {
			t.Fatal("a cell did not get its turn")
		}
		k.cells.Sent(c, 1, 0, time.Now())
		return c
	}
	run("notebook", "subshell")
	if k.adopter(&wire.Message{Type: "stream", ParentType: "execute_request"}) != nil {
		t.Error("a notebook's cell takes another cell's output")
	}
	submission := run("", "")
	for kind, want := range map[string]*cells.Cell{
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
}
