package kernels

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/session"
)

const (
	// beginWait bounds the wait for a cell to start before it is signalled. A
	// kernel ignores a signal that comes earlier.
	beginWait = 500 * time.Millisecond
	// killGrace is how long code may ignore a timeout or a cancellation.
	killGrace  = 5 * time.Second
	drainGrace = 30 * time.Second
	// backlogBytes is more than the guest and the kernel hold for an attached host.
	backlogBytes = 8 << 20
	pouringBytes = 512 << 10
	// probeDelay is how long one end of an execution waits for the other.
	probeDelay = 250 * time.Millisecond
	// ownPrefix starts the ids of the host's own requests.
	ownPrefix = "cellblock-own-"
)

// stopping is the part of an execution that makes sure it ends.
type stopping struct {
	stoppedAs     session.Status // timeout, cancelled, or error for another limit
	wantsSignal   bool
	isInterrupted bool
	isWatched     bool
	isProbing     bool
	probeID       string
	probeAnswered int
	timers        []*time.Timer
}

func (s *stopping) stopTimers() {
	for _, timer := range s.timers {
		timer.Stop()
	}
	s.timers = nil
}

// whileRunning makes a step later, unless the execution has ended by then.
func (k *Kernel) whileRunning(e *execution, delay time.Duration, change func()) {
	e.timers = append(e.timers, k.after(delay, func() {
		if e.timers != nil && k.feed != nil {
			change()
		}
	}))
}

// atDeadline is whileRunning, but an execution that has its reply gets more time
// for its output to arrive.
func (k *Kernel) atDeadline(e *execution, delay time.Duration, change func()) {
	k.whileRunning(e, delay, func() {
		if e.reply == nil {
			change()
		} else {
			k.whileRunning(e, drainGrace, change)
		}
	})
}

// watch arms an execution's timers, when it is sent or adopted.
func (k *Kernel) watch(e *execution) {
	if e.isWatched {
		return
	}
	e.isWatched = true
	if e.reply != nil || e.idle != nil {
		k.probeSoon(e)
	}
	if e.timeout > 0 {
		k.atDeadline(e, e.timeout, func() {
			k.logLimit("execution_time", e.timeout)
			k.stop(e, session.StatusTimeout, fmt.Sprintf("The cell ran past its time limit of %s", e.timeout))
		})
	}
}

// stop interrupts an execution, and kills the kernel if that isn't enough.
func (k *Kernel) stop(e *execution, as session.Status, why string) {
	if e.stoppedAs != "" {
		return
	}
	e.stoppedAs = as
	if e.run == nil || as == session.StatusError {
		k.warn(e.message.ID, why+", and was interrupted.")
	}
	k.interruptCell(e)
	k.killUnlessEnded(e, why, k.receivedBytes)
}

// killUnlessEnded waits longer while output pours in that may be from before the
// interrupt, since the cell's reply comes behind it.
func (k *Kernel) killUnlessEnded(e *execution, why string, atInterrupt int64) {
	before := k.receivedBytes
	k.atDeadline(e, killGrace, func() {
		switch {
		case k.receivedBytes-before > pouringBytes && k.receivedBytes-atInterrupt < backlogBytes:
			k.killUnlessEnded(e, why, atInterrupt)
		case k.death == nil:
			k.death = &death{name: "TimeoutError", text: fmt.Sprintf("%s and ignored the interrupt for %s, so the kernel was killed.", why, killGrace)}
		}
	})
}

// Interrupt stops the running cell. If the kernel isn't ready yet, it stops the
// cell that would run first. It never wakes a session.
func (k *Kernel) Interrupt() error {
	return k.step(func() {
		switch e := k.mainCell(); {
		case e != nil:
			k.interruptCell(e)
		case k.preparing != nil:
			k.preparing.stoppedAs = session.StatusCancelled
		case len(k.queue) > 0 && k.queue[0].cell != nil:
			first := k.queue[0].cell
			k.takeJobs(func(j *job) bool { return j.cell == first })
			k.beginRecord(first)
			k.failCell(first, ending{name: "KeyboardInterrupt", text: "The cell was interrupted before it began.", fate: FateKept})
			if first.stopOnError {
				k.abortAfter(first)
			}
		case k.phase == live:
			k.signal() // a widget's callback may be running
		}
	})
}

func (k *Kernel) interruptCell(e *execution) {
	if e.isInterrupted = true; e.hasBegun {
		k.signal()
	} else if !e.wantsSignal {
		e.wantsSignal = true
		k.whileRunning(e, beginWait, func() {
			if !e.hasBegun {
				k.signal() // a silent cell never says that it has begun
			}
		})
	}
}

func (k *Kernel) begun(e *execution) {
	if e.hasBegun = true; e.wantsSignal {
		k.signal()
	}
}

func (k *Kernel) signal() {
	switch box := k.box; {
	case k.feed == nil:
		k.owesSignal = true
	case k.image.Kernel.InterruptMode == "message":
		k.sendToKernel(link.KindMessage, ownRequest(wire.Control, "interrupt_request", ""))
	case k.signalling < 4:
		k.signalling++
		k.spawn(func() {
			if err := machine.WhileAlive(k.ctx, box, killGrace, func(ctx context.Context) error { return box.Link().Interrupt(ctx) }); err != nil {
				k.m.cfg.Log.Debug("an interrupt was not delivered", "session", k.id, "error", err)
			}
			_ = k.step(func() { k.signalling-- })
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

// probeSoon guards against a reply or an idle status that never comes, as when
// a signal lands outside the user's code. A request sent behind the cell is a
// barrier: once that is answered on both channels, the cell has said all it will.
func (k *Kernel) probeSoon(e *execution) {
	if e.isProbing {
		return
	}
	e.isProbing = true
	k.whileRunning(e, probeDelay, func() {
		probe := ownRequest(wire.Shell, "kernel_info_request", e.message.Subshell)
		e.probeID = probe.ID
		k.sendToKernel(link.KindMessage, probe)
	})
}

// missingReply is the error of a cell that the kernel finished without a reply.
func (e *execution) missingReply() ending {
	const text = "The kernel left the cell without a reply."
	switch {
	case e.failure != nil:
		return ending{name: e.failure.Name, text: e.failure.Value}
	case e.isInterrupted:
		return ending{name: "KeyboardInterrupt", text: text}
	}
	return ending{name: "KernelError", text: text}
}

// takeOwn reports whether a message answers one of the host's own requests.
func (k *Kernel) takeOwn(m *wire.Message) bool {
	if !strings.HasPrefix(m.ParentID, ownPrefix) || (m.Channel == wire.IOPub && m.Type != "status") {
		return false
	}
	for _, e := range k.running {
		if e.probeID != m.ParentID || wire.Text(m.Content, "execution_state") == "busy" {
			continue
		}
		if e.probeAnswered++; e.probeAnswered < 2 && wire.Text(m.Content, "status") != "error" {
			break
		}
		if e.reply == nil {
			content := errorContent(e.missingReply())
			if e.failure == nil {
				k.publish(e, k.invent(wire.IOPub, "error", e.message, content))
			}
			content["status"], content["execution_count"] = "error", e.count
			e.reply = k.invent(wire.Shell, "execute_reply", e.message, content)
		}
		e.idle = k.status("idle", e.message)
		k.finishIfComplete(e)
		break
	}
	return true
}
