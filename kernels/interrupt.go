package kernels

import (
	"context"
	"strings"
	"time"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels/cells"
	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/session"
)

// When to interrupt, kill and probe is decided in cells/alarms.go. This file does it.

const (
	// ownPrefix starts the ids of the host's own requests.
	ownPrefix     = "cellblock-own-"
	maxSignalling = 4
)

// Cancel withdraws the cell if it is queued, and interrupts it if it runs. It does nothing
// to one that has left the kernel. Once Stored has returned, no restart can undo it.
func (w *Watch) Cancel() {
	_ = w.k.step(func() { // Stored tells of a closed session
		if !w.k.cells.Withdraw(w.cell, time.Now()) {
			w.k.stop(w.cell, session.StatusCancelled, "The cell was cancelled")
		}
	})
}

// stop interrupts a running cell, and kills the kernel if that isn't enough.
func (k *Kernel) stop(c *cells.Cell, as session.Status, why string) {
	if k.cells.Stop(c, as, why, k.conditions()) {
		k.explainStop(c)
	}
}

// explainStop leaves a submission's timeout or cancel to its result.
func (k *Kernel) explainStop(c *cells.Cell) {
	if k.commit(); !c.IsSubmission() || c.StoppedAs == session.StatusError {
		k.printNotice(c.MessageID, c.StoppedFor+", and was interrupted.")
	}
}

// Interrupt stops the running cell. If the kernel isn't ready yet, it stops the
// cell that would run first. It never wakes a session.
func (k *Kernel) Interrupt() error {
	defer k.m.flush()
	return k.step(func() {
		switch running, upcoming := k.cells.Main(), k.cells.Upcoming(); {
		case running != nil:
			k.cells.Interrupt(running, time.Now())
			k.commit()
		case upcoming != nil && upcoming.IsAtomic && upcoming.Stage == cells.Saving:
			k.cells.Withdraw(upcoming, time.Now())
		case upcoming != nil:
			k.failCell(upcoming, ending{name: "KeyboardInterrupt", text: "The cell was interrupted before it began.", fate: FateKept})
		case k.phase == live && k.sandbox.feed != nil && k.image.HasKernel():
			k.signal(nil) // a widget's callback may be running
		}
	})
}

// signal interrupts the kernel for a cell, or for none. The reason is journalled
// first, so that a restarted gateway knows why the cell has ended.
func (k *Kernel) signal(c *cells.Cell) {
	delivered := func() {
		if c != nil && c.Stage == cells.Sent {
			k.cells.Signalled(c)
			k.commitSoon()
		}
	}
	switch box := k.sandbox.machine; {
	case k.image.Kernel.InterruptMode == "message":
		k.write()
		k.sendToKernel(link.KindMessage, ownRequest(wire.Control, "interrupt_request", ""))
		delivered()
	case k.cells.signalling < maxSignalling:
		k.cells.signalling++
		k.spawn(func() {
			k.m.flush()
			err := machine.WhileAlive(k.tasks.ctx, box, cells.KillGrace, func(ctx context.Context) error { return box.Link().Interrupt(ctx) })
			if err != nil {
				k.m.cfg.Log.Debug("an interrupt was not delivered", "session", k.id, "error", err)
			}
			_ = k.step(func() {
				if k.cells.signalling--; err == nil {
					delivered()
				}
			})
		})
	}
}

func ownRequest(channel wire.Channel, msgType, subshell string) *wire.Message {
	m := wire.Placeholder(ownPrefix+newID(), msgType, "cellblock")
	m.Channel = channel
	if subshell != "" {
		m.Header = wire.Edit(m.Header, map[string]any{"subshell_id": subshell})
	}
	return m
}

func (k *Kernel) probe(c *cells.Cell) {
	probe := ownRequest(wire.Shell, "kernel_info_request", c.Subshell)
	k.cells.Probing(c, probe.ID)
	k.sendToKernel(link.KindMessage, probe)
}

// takeOwn reports whether a message answers one of the host's own requests.
func (k *Kernel) takeOwn(m *wire.Message) bool {
	if !strings.HasPrefix(m.ParentID, ownPrefix) || (m.Channel == wire.IOPub && m.Type != "status") {
		return false
	}
	if wire.Text(m.Content, "execution_state") == "busy" {
		return true
	}
	if c := k.cells.ProbeAnswered(m.ParentID, wire.Text(m.Content, "status") == "error"); c != nil {
		if c.Reply == nil {
			if c.Failure == nil {
				k.publish(c, k.invent(wire.IOPub, "error", c.Message, errorContent(missingReply(c))))
			}
			k.cells.Replied(c, k.errorReply(c, missingReply(c)), nil, time.Now())
		}
		k.cells.Idled(c, k.status("idle", c.Message), time.Now())
	}
	return true
}

// missingReply is the error of a cell that the kernel finished without a reply.
func missingReply(c *cells.Cell) ending {
	const text = "The kernel left the cell without a reply."
	switch {
	case c.Failure != nil:
		return ending{name: c.Failure.Name, text: c.Failure.Value}
	case c.IsInterrupted:
		return ending{name: "KeyboardInterrupt", text: text}
	}
	return ending{name: "KernelError", text: text}
}
