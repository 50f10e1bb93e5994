package kernels

import (
	"bytes"
	"slices"
	"strings"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels/mailbox"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/session"
)

const (
	maxOutstanding   = 4096
	maxRunning       = 64 // on subshells
	maxRefusedInputs = 100
)

// A request is a client's message, and where its answers go.
type request struct {
	message *wire.Message
	from    *mailbox.Box
}

// fromClient routes a client's message. cell is its parsed form, if it is one.
func (k *Kernel) fromClient(r request, cell *execution) {
	m := r.message
	if k.answerPolling(r) {
		return
	}
	k.notePolling(m)
	switch {
	case cell != nil && m.Subshell == "":
		k.enqueueCell(cell)
	case cell != nil && k.checkCode(cell) != nil:
		k.refuseCell(cell, k.checkCode(cell))
	case len(k.held) >= maxOutstanding || (cell != nil && len(k.running)+len(k.held) >= maxRunning) || k.unsentBytes() > maxUnsentBytes:
		k.reject(r, "KernelUnavailable", "Too many messages are waiting for the kernel.")
	default:
		k.held = append(k.held, heldRequest{r, cell})
	}
}

// A heldRequest bypasses the queue, and waits only for the kernel to be live.
type heldRequest struct {
	request
	cell *execution
}

func (k *Kernel) unsentBytes() int {
	size := 0
	if k.pipe != nil {
		size = k.pipe.Held()
	}
	for _, r := range k.held {
		size += r.message.Size()
	}
	return size
}

func (k *Kernel) releaseHeld() {
	for _, r := range k.held {
		switch {
		case r.cell != nil:
			k.dispatch(r.cell)
		case r.message.Channel == wire.Stdin:
			k.answerInput(r.message)
		default:
			if strings.HasSuffix(r.message.Type, "_request") {
				// Only its identity is needed to route the reply.
				brief := *r.message
				brief.Metadata, brief.Content, brief.Buffers = nil, nil, nil
				k.asked = append(k.asked[max(0, len(k.asked)+1-maxOutstanding):], request{&brief, r.from})
			}
			k.sendToKernel(link.KindMessage, k.commToKernel(r.message))
		}
	}
	k.held = nil
}

func (k *Kernel) refuseHeld(err error) {
	for _, r := range k.held {
		k.reject(r.request, "KernelUnavailable", err.Error())
	}
	k.held = nil
}

func (k *Kernel) answerInput(reply *wire.Message) {
	k.record.Prompt = nil
	kind := link.KindMessage
	if k.record.AwaitsPassword {
		kind, k.record.AwaitsPassword = link.KindSecret, false
		k.journal.recorder.Hide(wire.Text(reply.Content, "value"))
	}
	k.sendToKernel(kind, reply)
}

// fromKernel routes a kernel's message: iopub to all, the rest to whoever asked.
func (k *Kernel) fromKernel(m *wire.Message) {
	if m.Session != "" && len(m.Session) <= 256 {
		k.kernelSession = m.Session
	}
	k.commFromKernel(m)
	k.followComm(m)
	if k.takeOwn(m) {
		return
	}
	var e *execution
	if m.ParentType == "execute_request" {
		m = k.nameMemoryLimit(m)
		e = k.runningCell(m.ParentID)
	}
	switch {
	case m.Type == "status" && m.Channel == wire.IOPub:
		k.takeStatus(e, m)
	case m.Type == "iopub_welcome":
	case m.Channel == wire.IOPub:
		if !k.admitOutput(e, m) {
			return
		}
		if m.Type != "comm_close" {
			k.touch()
		}
		k.record.HasComms = k.record.HasComms || m.Type == "comm_open"
		k.keep(e, k.asShown(m))
		k.relay(m)
		k.explain(m)
		if e != nil {
			k.observe(e, m)
		}
	case m.Channel == wire.Stdin:
		k.askForInput(e, m)
	case e != nil && e.reply == nil:
		k.takeReply(e, m)
	default:
		if at := slices.IndexFunc(k.asked, func(r request) bool { return r.message.ID == m.ParentID }); at >= 0 {
			k.noteDebugInfo(m)
			k.asked[at].from.Put(m)
			k.asked = slices.Delete(k.asked, at, at+1)
		}
	}
}

func (k *Kernel) takeStatus(e *execution, m *wire.Message) {
	switch wire.Text(m.Content, "execution_state") {
	case "busy":
		if !isPolling(m.ParentType) && len(k.busy) < maxOutstanding {
			k.busy[m.ParentID] = true
			k.idleness.unsaved = true
		}
		k.clients.Broadcast(m)
	case "idle":
		if e != nil {
			e.idle = m
			k.finishIfComplete(e)
			return
		}
		delete(k.busy, m.ParentID)
		k.clients.Broadcast(m)
	}
	// Any other state is the gateway's to announce, and some would stop a client.
}

func (k *Kernel) askForInput(e *execution, m *wire.Message) {
	k.record.Prompt = new(truncate(wire.Text(m.Content, "prompt"), 4096))
	k.record.AwaitsPassword = string(wire.Field(m.Content, "password")) == "true"
	switch {
	case e != nil && e.run != nil && e.run.refusedInputs >= maxRefusedInputs:
		k.stop(e, session.StatusError, "The cell keeps asking for input that it wasn't given")
	case e != nil && e.run != nil:
		k.answerInput(wire.New(wire.Stdin, "input_reply", "cellblock", m, map[string]string{"value": e.run.nextInput()}))
	case e != nil && e.from != nil:
		e.from.Put(m)
	default:
		k.clients.Broadcast(m)
	}
}

// publish records an iopub message and sends it to every client. e is the running
// execution that it belongs to, if any.
func (k *Kernel) publish(e *execution, m *wire.Message) {
	k.keep(e, m)
	k.relay(m)
}

// keep gives a message, if it is an output, to the history and to e's caller.
func (k *Kernel) keep(e *execution, m *wire.Message) {
	if m == nil || !m.IsOutput() {
		return
	}
	if e == nil {
		e = k.adopter(m)
	}
	if k.admitToHistory(len(m.Content)) {
		k.journal.recorder.Observe(k.numberFor(e, m), m)
	}
	if e != nil && e.run != nil {
		e.run.observe(m)
	}
}

func (k *Kernel) relay(m *wire.Message) {
	if !k.clients.IsEmpty() {
		k.clients.Broadcast(withoutExtras(m))
	}
}

// adopter finds the running submission that takes an output of an earlier cell's thread,
// task or child. That may well be at work for the submission, whose caller sees no other
// cell. It only gains by this: nothing of its own is cleared, and it doesn't fail.
func (k *Kernel) adopter(m *wire.Message) *execution {
	if m.Type == "clear_output" || m.Type == "error" || m.Type == "execute_result" || isCallback(m) {
		return nil
	}
	for _, e := range k.running {
		if e.run != nil {
			return e
		}
	}
	return nil
}

// numberFor finds the execution in whose history an output belongs, or 0.
func (k *Kernel) numberFor(e *execution, m *wire.Message) uint64 {
	if e != nil {
		return e.number
	}
	if isCallback(m) || len(k.recent) == 0 {
		return 0
	}
	for _, ended := range slices.Backward(k.recent) {
		if ended.messageID == m.ParentID {
			return ended.number
		}
	}
	// A kernel may file a thread's output under whichever request came last.
	return k.recent[len(k.recent)-1].number
}

// withoutExtras removes the descriptions meant for agents, which notebooks would
// save, and which could take a message past a client's size limit.
func withoutExtras(m *wire.Message) *wire.Message {
	if m.Type == "stream" || !m.IsOutput() || !bytes.Contains(m.Content, []byte(`"application/vnd.cellblock.`)) {
		return m
	}
	data := wire.Field(m.Content, "data")
	if data == nil {
		return m
	}
	plain := *m
	plain.Content = wire.Edit(m.Content, map[string]any{"data": wire.Edit(data, map[string]any{TableType: nil, FigureType: nil})})
	return &plain
}
