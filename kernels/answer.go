package kernels

import (
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels/cells"
	"github.com/cellblock/cellblock/session"
)

// This file is a cell's way out of the kernel, into the history, and to its caller.

// observe follows a running cell's own iopub messages.
func (k *Kernel) observe(c *cells.Cell, m *wire.Message) {
	switch m.Type {
	case "execute_input":
		_ = json.Unmarshal(wire.Field(m.Content, "execution_count"), &c.Count) // it may have none
		k.cells.Begun(c, time.Now())
		if notice := k.record.Notice; notice != "" && !c.IsSilent {
			k.record.Notice = ""
			k.printNotice(c.MessageID, notice)
		}
		if !c.IsSilent {
			k.printLockNotices()
		}
	case "error":
		k.printLockNotices()
		c.Failure = cells.FailureOf(m.Content)
	}
}

// takeReply keeps an execute_reply, less the kernel-side extension's report.
func (k *Kernel) takeReply(c *cells.Cell, m *wire.Message) {
	var magics []cells.FollowUp
	if raw := wire.Field(m.Metadata, "cellblock"); raw != nil {
		stripped := *m
		stripped.Metadata = wire.Edit(m.Metadata, map[string]any{"cellblock": nil})
		m, magics = &stripped, k.takeReport(c, raw)
	}
	k.cells.Replied(c, m, magics, time.Now())
}

// complete is for a cell that the kernel has ended.
func (k *Kernel) complete(c *cells.Cell) {
	k.crashes.inARow = 0
	k.noteCompleted(c)
	k.finishWidgets(c)
	k.showPayloads(c)
	k.logEnd(c)
	k.commit()
}

// An ending is why the host ends a request that the kernel never will.
type ending struct {
	name, text, detail string
	fate               Fate
}

func errorContent(end ending) map[string]any {
	traceback := strings.Split(end.name+": "+end.text, "\n")
	if end.detail != "" {
		traceback = append(traceback, "The kernel's last words were:", end.detail)
	}
	return map[string]any{"ename": end.name, "evalue": end.text, "traceback": traceback}
}

func (k *Kernel) errorReply(c *cells.Cell, end ending) *wire.Message {
	content := errorContent(end)
	content["status"], content["execution_count"] = "error", c.Outcome().ExecutionCount
	return k.invent(wire.Shell, "execute_reply", c.Message, content)
}

// failCell ends a cell with an error of the host's.
func (k *Kernel) failCell(c *cells.Cell, end ending) {
	if c.Number == 0 {
		k.beginRecord(c)
	}
	wasRunning := c.Stage == cells.Sent
	if wasRunning {
		k.finishWidgets(c)
	}
	k.publish(c, k.invent(wire.IOPub, "error", c.Message, errorContent(end)))
	k.cells.Fail(c, k.errorReply(c, end).Content, end.fate, time.Now())
	if k.commit(); wasRunning {
		k.logEnd(c)
	}
}

// failRequests answers everything that the kernel had been sent.
func (k *Kernel) failRequests(end ending) {
	if c := k.cells.AwaitingUndo(); c != nil && (end.fate == FateLost || end.fate == FateRecovered) {
		k.print(c, "stderr", end.text) // it keeps its own error, and this takes the place of its rollback
	}
	for _, c := range k.cells.Lost(end.fate) {
		k.failCell(c, end)
	}
	k.recordEnded()
	k.rejectAsked(end.name, end.text)
	clear(k.direct.busy)
}

// abortNotebookCells drops the cells that were queued for a kernel that is gone.
// Notebooks discard them too. Callers of Submit are independent, and keep theirs.
func (k *Kernel) abortNotebookCells() {
	k.cells.Abort(func(c *cells.Cell) bool { return !c.IsSubmission() }, time.Now())
	k.recordEnded()
}

// refuseWaiting ends the cells and messages that wait for a kernel, and the matching jobs.
func (k *Kernel) refuseWaiting(matches func(*cells.Job) bool, err error) {
	k.cells.RefuseQueued(errorName(err), err, time.Now())
	k.refuseHeld(err)
	k.refuseJobs(matches, err)
}

func errorName(err error) string {
	if errors.Is(err, ErrInvalid) {
		return "InvalidMessage"
	}
	return "KernelUnavailable"
}

// recordEnd is the one place where a cell's end enters the history.
func (k *Kernel) recordEnd(c *cells.Cell) {
	if c.Number == 0 {
		k.beginRecord(c)
	}
	outcome := c.Outcome()
	if failure := outcome.Error; failure != nil && !k.admitToHistory(len(c.Reply)) {
		outcome.Error = &session.Failure{Name: truncate(failure.Name, briefCodeBytes), Value: truncate(failure.Value, briefCodeBytes)}
	}
	k.watchOf(c).result.Execution = k.journal.recorder.Finish(c.Number, outcome)
	k.composeAnswer(c)
	k.useKey(c)
	k.noteRecorded(c)
	if c.WasSent() && !k.cells.IsRunning() {
		k.record.AwaitsPassword, k.record.Prompt = false, nil
	}
	k.touch()
	k.commit()
}

// answer is the one place where a cell's caller learns of its end. By then the store has
// it, so whatever a caller was told, the session's next gateway knows.
func (k *Kernel) answer(c *cells.Cell) {
	k.answerClients(c)
	k.endWatch(c)
	k.releaseAnnouncements()
}

func (k *Kernel) answerClients(c *cells.Cell) {
	if c.Reply == nil {
		k.answerUnseen(k.clients.Find(c.Client), k.watchOf(c).toSender)
		return
	}
	delete(k.direct.busy, c.MessageID)
	k.clients.Find(c.Client).Put(c.ReplyMessage)
	k.clients.Broadcast(c.IdleMessage)
}

// composeAnswer makes a cell's last messages as it ends, since they are in the name of the kernel that it had.
func (k *Kernel) composeAnswer(c *cells.Cell) {
	switch {
	case c.Refusal != nil:
		k.watchOf(c).toSender = k.rejection(c.Message, c.Failure.Name, c.Failure.Value)
	case c.Reply == nil:
		k.watchOf(c).toSender = k.abortedAnswer(c.Message)
	default:
		if c.ReplyMessage == nil {
			c.ReplyMessage = k.invent(wire.Shell, "execute_reply", c.Message, c.Reply)
		}
		if c.IdleMessage == nil {
			c.IdleMessage = k.status("idle", c.Message)
		}
	}
}

// answerAtOnce is for a session that is being deleted, so that the store need keep nothing.
func (k *Kernel) answerAtOnce() {
	for _, c := range k.cells.TakeStoring() {
		k.answer(c)
	}
}
