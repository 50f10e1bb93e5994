package kernels

import (
	"fmt"
	"slices"
	"testing"

	"github.com/cellblock/cellblock/internal/wire"
)

func TestTheNewestCommsOutliveTheGateway(t *testing.T) {
	k := &Kernel{}
	say := func(msgType string, id int) {
		k.commFromKernel(wire.New(wire.IOPub, msgType, "", nil, map[string]string{"comm_id": fmt.Sprint(id)}))
	}
	for id := range maxCommsInRecord + 10 {
		say("comm_open", id)
	}
	committed := k.record
	before := slices.Clone(committed.OpenComms)
	say("comm_close", 20)
	say("comm_close", 21)
	say("comm_close", -1)
	say("comm_open", 20)
	next := (&Kernel{record: k.record}).knownComms()
	if len(next.open) != maxCommsInRecord || next.open[len(next.open)-1] != "20" || slices.Contains(next.open, "21") || !slices.Equal(next.closed, []string{"21"}) {
		t.Errorf("the next gateway knows %v", next)
	}
	if !slices.Equal(committed.OpenComms, before) {
		t.Error("an earlier copy of the record has changed")
	}
}

func TestACommLeavesASubshellThatARestoreTookBack(t *testing.T) {
	k := &Kernel{}
	k.knownComms().subshells = map[string]bool{}
	k.commFromKernel(wire.New(wire.Control, "list_subshell_reply", "", nil, map[string]any{"subshell_id": []string{"kept"}}))
	k.commFromKernel(wire.New(wire.Control, "create_subshell_reply", "", nil, map[string]any{"subshell_id": "new"}))
	for subshell, want := range map[string]string{"kept": "kept", "new": "new", "gone": ""} {
		m := ownRequest(wire.Shell, "comm_msg", subshell)
		m.Subshell = subshell
		if got := wire.Text(k.commToKernel(m).Header, "subshell_id"); got != want {
			t.Errorf("a message for %q goes to %q", subshell, got)
		}
	}
}
