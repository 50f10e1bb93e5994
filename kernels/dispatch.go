package kernels

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"time"

	"github.com/google/uuid"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels/cells"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/session"
)

// This file is a cell's way into the kernel. Every face's cells take it.

// parseCell reads an execute_request, and mends what would make a kernel
// ignore it or abort other callers' cells.
func parseCell(m *wire.Message) (*cells.Cell, error) {
	var content struct {
		Code        *string `json:"code"`
		Silent      bool    `json:"silent"`
		StopOnError *bool   `json:"stop_on_error"`
		// Some kernels ignore a request without these.
		StoreHistory    json.RawMessage `json:"store_history"`
		AllowStdin      json.RawMessage `json:"allow_stdin"`
		UserExpressions json.RawMessage `json:"user_expressions"`
	}
	if err := json.Unmarshal(m.Content, &content); err != nil {
		return nil, errors.New("an execute_request's code must be a string, and its silent and stop_on_error booleans")
	}
	if content.Code == nil {
		return nil, errors.New("an execute_request needs code in its content")
	}
	mended := *m
	repairs := map[string]any{
		"stop_on_error": false, "silent": content.Silent, "allow_stdin": string(content.AllowStdin) == "true",
		"store_history": !content.Silent && string(content.StoreHistory) != "false",
	}
	if !bytes.HasPrefix(content.UserExpressions, []byte("{")) {
		repairs["user_expressions"] = struct{}{}
	}
	mended.Content = wire.Edit(mended.Content, repairs)
	c := cells.New(uuid.NewString(), &mended, *content.Code, nil)
	c.IsSilent, c.StopOnError = content.Silent, !content.Silent && (content.StopOnError == nil || *content.StopOnError)
	return c, nil
}

// accept queues a cell. Unless it fails, the cell ends in one answer, which the history keeps.
func (k *Kernel) accept(c *cells.Cell) error {
	k.touch()
	if err := k.checkCode(c); err != nil {
		return err
	}
	if k.phase == dead {
		return k.deadError()
	}
	if full := k.cells.Accept(c, time.Now()); full != nil {
		return Refuse(ErrBusy, "%v", full)
	}
	k.watchOf(c)
	return nil
}

// saveBefore gives an atomic cell the snapshot to return to.
func (k *Kernel) saveBefore(c *cells.Cell) {
	k.afterWrites(func() {
		if snapshot, isUnchanged := k.unchangedSnapshot(); isUnchanged {
			k.cells.Saved(c, snapshot)
			return
		}
		k.save(func(point session.Checkpoint, err error) {
			if err != nil {
				k.cells.Refuse(c, errorName(err), err, time.Now())
			} else {
				k.cells.Saved(c, point.Snapshot)
			}
		})
	})
}

// dispatch sends a cell to the kernel. It is journalled first, so that a
// restarted gateway knows whose output it is reading.
func (k *Kernel) dispatch(c *cells.Cell) {
	k.meter.BeginCell()
	if c.Number == 0 { // else an earlier gateway got as far as this
		k.dropStalePoint(c)
		k.beginRecord(c)
	}
	k.logStart(c)
	k.noteSent(c)
	if c.IsSubmission() {
		k.recallWidgets()
	}
	k.cells.Sent(c, k.sandbox.pipe.Sent()+1, k.record.Limits.ExecutionSeconds.Duration(), time.Now())
	k.touch()
	k.write()
	k.sendToKernel(link.KindMessage, c.Message)
}

func (k *Kernel) beginRecord(c *cells.Cell) {
	k.record.Timeline.Last++
	c.Number = k.record.Timeline.Last
	code := k.maskable(c.Code)
	if !k.admitToHistory(recordOverhead + len(code)) {
		code = truncate(code, briefCodeBytes)
	}
	k.journal.recorder.Begin(session.Execution{
		ID: c.ID, Number: c.Number, Run: k.record.Run, Code: code, Silent: c.IsSilent,
		Cell: truncate(wire.Text(c.Message.Metadata, "cellId"), 64), Status: session.StatusRunning, Started: cmp.Or(c.Ended, time.Now().UTC()),
	})
}

// giveInput answers a submission's input(). That too is journalled first, so that it is answered once.
func (k *Kernel) giveInput(c *cells.Cell, request *wire.Message) {
	k.record.AwaitsPassword, c.InputFrame = c.InputIsSecret, k.sandbox.pipe.Sent()+1
	kind, reply := k.takeInput(wire.New(wire.Stdin, "input_reply", "cellblock", request, map[string]string{"value": c.Input()}))
	k.write()
	k.sendToKernel(kind, reply)
}

// resendUndelivered repeats what an earlier gateway had journalled, and the guest never got.
func (k *Kernel) resendUndelivered(lastDelivered uint64) {
	for _, c := range k.cells.Undelivered(lastDelivered, time.Now()) {
		k.failCell(c, ending{name: "GatewayRestarted", text: "The gateway stopped before this cell reached the kernel, so it did not run.", fate: FateKept})
	}
	for _, c := range k.cells.Running() {
		if c.InputFrame > lastDelivered {
			k.giveInput(c, nil)
		}
	}
}
