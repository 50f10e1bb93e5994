package kernels

import (
	"time"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels/cells"
	"github.com/cellblock/cellblock/kernels/limits"
	"github.com/cellblock/cellblock/session"
)

const maxRefusedInputs = 100

// fromClient routes a client's message. c is its parsed form, if it is a cell.
func (k *Kernel) fromClient(r request, c *cells.Cell) {
	if err := k.checkHasKernel(); err != nil {
		k.reject(r, "KernelUnavailable", err.Error())
		return
	}
	if k.answerPolling(r) {
		return
	}
	if k.notePolling(r.message); c == nil {
		k.hold(r)
	} else if err := k.accept(c); err != nil {
		k.reject(r, errorName(err), err.Error())
	}
}

// fromKernel routes a kernel's message: iopub to all, the rest to whoever asked.
func (k *Kernel) fromKernel(m *wire.Message) {
	if m.Session != "" && len(m.Session) <= 256 {
		k.sandbox.kernelSession = m.Session
	}
	k.commFromKernel(m)
	k.followComm(m)
	if k.takeOwn(m) {
		return
	}
	var e *cells.Cell
	if m.ParentType == "execute_request" {
		m = k.nameMemoryLimit(m)
		e = k.cells.ByMessage(m.ParentID)
	}
	switch {
	case m.Type == "status" && m.Channel == wire.IOPub:
		k.takeStatus(e, m)
	case m.Type == "iopub_welcome":
	case m.Channel == wire.IOPub:
		if m = k.admitOutput(e, m); m == nil {
			return
		}
		if m.Type != "comm_close" {
			k.touch()
		}
		if e == nil {
			k.meter.Stir()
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
	case e != nil && e.Reply == nil:
		k.takeReply(e, m)
	default:
		k.passReply(m)
	}
}

func (k *Kernel) takeStatus(e *cells.Cell, m *wire.Message) {
	switch wire.Text(m.Content, "execution_state") {
	case "busy":
		if !isPolling(m.ParentType) && len(k.direct.busy) < limits.MaxOutstanding {
			k.direct.busy[m.ParentID] = true
			k.meter.IsUnsaved = true
		}
		k.clients.Broadcast(m)
	case "idle":
		if e != nil {
			k.cells.Idled(e, m, time.Now())
			return
		}
		delete(k.direct.busy, m.ParentID)
		k.clients.Broadcast(m)
	}
	// Any other state is the gateway's to announce, and some would stop a client.
}

func (k *Kernel) askForInput(e *cells.Cell, m *wire.Message) {
	k.record.Prompt = new(truncate(wire.Text(m.Content, "prompt"), 4096))
	k.record.AwaitsPassword = string(wire.Field(m.Content, "password")) == "true"
	switch {
	case e == nil:
		k.clients.Broadcast(m)
	case !e.IsSubmission():
		k.clients.Find(e.Client).Put(m)
	case e.InputsAsked >= len(e.Inputs)+maxRefusedInputs:
		k.stop(e, session.StatusError, "The cell keeps asking for input that it wasn't given")
	default:
		e.InputsAsked, e.InputIsSecret = e.InputsAsked+1, k.record.AwaitsPassword
		k.giveInput(e, m)
	}
}

// publish records an iopub message and sends it to every client. e is the running
// execution that it belongs to, if any.
func (k *Kernel) publish(e *cells.Cell, m *wire.Message) {
	k.keep(e, m)
	k.relay(m)
}

// keep gives a message, if it is an output, to the history and to e's caller.
func (k *Kernel) keep(e *cells.Cell, m *wire.Message) {
	if m == nil || !m.IsOutput() {
		return
	}
	if e == nil {
		e = k.adopter(m)
	}
	if recorded := k.admitOutputToHistory(m); recorded != nil {
		k.journal.recorder.Observe(k.numberFor(e, m), recorded)
	}
	if e != nil {
		k.passOn(e, m)
	}
}

func (k *Kernel) relay(m *wire.Message) {
	if !k.clients.IsEmpty() {
		// Notebooks would save the extras, which could also take a message past a client's size limit.
		k.clients.Broadcast(limits.WithoutExtras(m))
	}
}

// adopter finds the running submission that takes an output of an earlier cell's thread,
// task or child. That may well be at work for the submission, whose caller sees no other
// cell. It only gains by this: nothing of its own is cleared, and it doesn't fail.
func (k *Kernel) adopter(m *wire.Message) *cells.Cell {
	if m.Type == "clear_output" || m.Type == "error" || m.Type == "execute_result" || isCallback(m) {
		return nil
	}
	return k.cells.FindRunning((*cells.Cell).IsSubmission)
}

// numberFor finds the execution in whose history an output belongs, or 0.
func (k *Kernel) numberFor(e *cells.Cell, m *wire.Message) uint64 {
	if e != nil {
		return e.Number
	}
	if isCallback(m) {
		return 0
	}
	return k.cells.NumberOfEnded(m.ParentID)
}
