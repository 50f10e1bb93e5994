package kernels

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels/limits"
	"github.com/cellblock/cellblock/sandbox/link"
)

// A widget has a half in the kernel and a half in each notebook, joined by a comm.
// A restore changes only the kernel's, so the host remembers what notebooks have.

const (
	// The newest comms are remembered, and fewer of them are in the record, which
	// is written for every cell.
	maxComms         = 8192
	maxCommsInRecord = 256
	maxCommIDBytes   = 64
)

// knownWidgets are the two halves as the host knows them.
type knownWidgets struct {
	comms *comms // nil until knownComms
	board *board // nil until knownBoard
}

// comms are what notebooks know of a kernel's comms.
type comms struct {
	open, closed []string // oldest first
	// unanswered are messages whose idle status is owed. A widget sends no other until it comes.
	unanswered []*wire.Message
	// subshells are those that a restored kernel has, and nil before any restore.
	subshells map[string]bool
}

func (k *Kernel) knownComms() *comms {
	if k.widgets.comms == nil {
		k.widgets.comms = &comms{open: slices.Clone(k.record.OpenComms), closed: slices.Clone(k.record.ClosedComms)}
	}
	return k.widgets.comms
}

func newest[T any](list []T, most int) []T { return list[max(0, len(list)-most):] }

// noteComm takes a comm_open or a comm_close, from either side.
func (k *Kernel) noteComm(m *wire.Message) {
	id, c := wire.Text(m.Content, "comm_id"), k.knownComms()
	isIt := func(other string) bool { return other == id }
	wasOpen := slices.Contains(c.open, id)
	switch {
	case m.Type == "comm_open" && !wasOpen && len(id) <= maxCommIDBytes && !asksForWidgets(m):
		c.open, c.closed = newest(append(c.open, id), maxComms), slices.DeleteFunc(c.closed, isIt)
	case m.Type == "comm_close" && wasOpen:
		c.open, c.closed = slices.DeleteFunc(c.open, isIt), newest(append(c.closed, id), maxComms)
	default:
		return
	}
	k.record.OpenComms = slices.Clone(newest(c.open, maxCommsInRecord))
	k.record.ClosedComms = slices.Clone(newest(c.closed, maxCommsInRecord/4))
}

// commFromKernel sees each of the kernel's messages.
func (k *Kernel) commFromKernel(m *wire.Message) {
	switch c := k.widgets.comms; {
	case m.Type == "comm_open" || m.Type == "comm_close":
		k.noteComm(m)
	case c == nil:
	case m.Type == "status" && m.ParentType == "comm_msg" && wire.Text(m.Content, "execution_state") == "idle":
		c.unanswered = slices.DeleteFunc(c.unanswered, func(sent *wire.Message) bool { return sent.ID == m.ParentID })
	case c.subshells != nil && strings.HasSuffix(m.Type, "_subshell_reply"):
		ids := []string{wire.Text(m.Content, "subshell_id")}
		_ = json.Unmarshal(wire.Field(m.Content, "subshell_id"), &ids) // only a listing has several
		for _, id := range ids {
			if len(c.subshells) < maxComms && len(id) <= maxCommIDBytes {
				c.subshells[id] = true
			}
		}
	}
}

// commToKernel sees each client's message as it is sent, and returns what to send.
func (k *Kernel) commToKernel(m *wire.Message) *wire.Message {
	c := k.knownComms()
	switch m.Type {
	case "comm_msg":
		c.unanswered = newest(append(c.unanswered, wire.Placeholder(m.ID, m.Type, m.Session)), limits.MaxOutstanding)
	case "comm_open", "comm_close":
		k.noteComm(m)
	default:
		return m
	}
	if m.Subshell == "" || c.subshells == nil || c.subshells[m.Subshell] {
		return m
	}
	// JupyterLab goes on using a subshell that a restore has taken back.
	moved := *m
	moved.Subshell, moved.Header = "", wire.Edit(m.Header, map[string]any{"subshell_id": nil})
	return &moved
}

// followWidgets has a new or restored kernel tell notebooks of its widgets. The
// request goes ahead of all that waits, so nothing acts on a stale value.
func (k *Kernel) followWidgets() {
	if !k.record.HasComms {
		return
	}
	c := k.knownComms()
	for _, m := range c.unanswered {
		k.clients.Broadcast(k.status("idle", m))
	}
	c.unanswered = nil
	if bytes.Contains(k.sandbox.kernelInfo, []byte(`"kernel subshells"`)) {
		c.subshells = map[string]bool{}
		k.sendToKernel(link.KindMessage, ownRequest(wire.Control, "list_subshell_request", ""))
	}
	k.knownBoard().StopCapturing()
	k.askForWidgets(c.open, c.closed)
}

// askForWidgets has the kernel send its widgets' state, and mend the comms that are wrongly open or closed.
func (k *Kernel) askForWidgets(open, closed []string) {
	if k.widgets.board.isBehind = false; k.image.Extension {
		request := ownRequest(wire.Shell, "cellblock_request", "")
		request.Content = wire.Edit(nil, map[string]any{"op": "widgets", "open": open, "closed": closed})
		k.sendToKernel(link.KindMessage, request)
	}
}

// keepsWidgets says that a kernel which has died returns with widgets. Notebooks
// are then not told of a restart, at which they cut every widget off for good.
func (k *Kernel) keepsWidgets() bool {
	return len(k.record.OpenComms) > 0 && k.record.Recovery != nil
}
