package kernels

import (
	"time"

	"github.com/cellblock/cellblock/session"
)

// commitDelay gathers a running cell's output into few writes.
const commitDelay = 100 * time.Millisecond

// A journal is what a session has yet to append to the book.
type journal struct {
	recorder   *session.Recorder
	isDue      bool // at the end of this step
	timer      *time.Timer
	afterwards []func()
	// unacknowledged counts the bytes since the guest was last told unasked that it may forget.
	unacknowledged int
	// lacksPasswords says that the guest has some which the recorder has yet to be told.
	lacksPasswords bool
}

// commit has the step end with a write.
func (k *Kernel) commit() { k.journal.isDue = true }

func (m *Manager) recorderLimits() session.RecorderLimits {
	return session.RecorderLimits{OutputBytes: m.cfg.HistoryOutputBytes}
}

// write appends the record and all that changed to the journal, as one change,
// and lets the guest forget the frames that it covers.
func (k *Kernel) write() {
	if k.owesOutput() {
		k.paint(k.cells.Main())
	}
	k.stopCommitTimer()
	if k.widgets.board != nil {
		for _, c := range k.cells.Running() {
			c.Capturing = k.widgets.board.Capturing(c.MessageID)
		}
	}
	k.noteRest()
	k.shareSoon()
	change := session.Change{Record: k.record, Executions: k.journal.recorder.Drain(), Variables: k.variables.change, Keys: k.cells.keys.takeUnwritten()}
	k.cells.Write(&change, k.journal.recorder.Cleaner())
	k.record = change.Record
	k.m.cfg.Book.Append(change)
	k.variables.change, k.journal.isDue = nil, false
	if k.sandbox.pipe != nil {
		k.sandbox.pipe.Acknowledge(k.record.LinkReceived, false)
	}
}

func (k *Kernel) commitSoon() {
	if k.journal.timer == nil {
		k.journal.timer = k.after(commitDelay, k.commit)
	}
}

func (k *Kernel) stopCommitTimer() {
	if k.journal.timer != nil {
		k.journal.timer.Stop()
		k.journal.timer = nil
	}
}
