package kernels

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels/cells"
	"github.com/cellblock/cellblock/session"
)

// loadCells gives an adopted session its queue, and the recorder for what had begun.
// handed are the requests from its handoff, if it has any. No one else has the session yet.
func (k *Kernel) loadCells(ctx context.Context, handed map[string]session.Request) (err error) {
	book, requests := k.m.cfg.Book, map[string]session.Request{}
	for name, request := range handed {
		requests[name] = book.Unseal(k.id, name, request)
	}
	if len(handed) == 0 && (k.record.HasQueue || len(k.record.Running) > 0) {
		if requests, err = book.Requests(ctx, k.id); err != nil {
			return err
		}
	}
	if k.cells.Queue, err = cells.Restore(k.record, requests, time.Now()); err != nil {
		return err
	}
	var numbers []uint64
	for _, c := range k.cells.All() {
		if c.Number != 0 {
			numbers = append(numbers, c.Number)
		}
	}
	if len(numbers) == 0 {
		return nil
	}
	if k.journal.recorder, err = book.ResumeRecorder(ctx, k.record, numbers, k.m.recorderLimits()); err != nil {
		return err
	}
	for _, c := range k.cells.Running() {
		head := k.journal.recorder.Head(c.Number)
		c.ID, c.Code = cmp.Or(c.ID, head.ID, newID()), cmp.Or(c.Code, head.Code)
	}
	return nil
}

// resumeCells is the first that an adopted session does. After its node's loss, failLostCells follows.
func (k *Kernel) resumeCells(isNodeLost bool) {
	for _, c := range k.cells.All() {
		if !c.IsSubmission() {
			k.clients.For(c.Client) // for its answer to wait in
		}
		k.watchOf(c).hasMissed = c.WasSent()
		k.awaitObserver(c)
		if c.Stage == cells.Sent {
			k.resumeWidgets(c)
		}
	}
	if !isNodeLost {
		k.cells.Requeue()
	}
	// Earlier releases kept only the identity of a queued cell: enough to release its sender.
	var waiting []cells.Cell
	_ = json.Unmarshal(k.record.Waiting, &waiting) // most have none
	for _, c := range waiting {
		k.answerUnseen(k.clients.For(c.Client), k.abortedAnswer(wire.Placeholder(c.MessageID, "execute_request", c.HeaderSession)))
	}
	k.record.Waiting = nil
}

// failLostCells ends what a lost node had begun, or may have. Submissions that
// the store knows as queued had not, and keep their turns.
func (k *Kernel) failLostCells(end ending) {
	for _, c := range k.cells.Taken() {
		k.failCell(c, end)
	}
	k.failRequests(end)
	k.abortNotebookCells()
}
