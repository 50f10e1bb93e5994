package kernels

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/session"
)

// recentExecutions is how many ended cells a thread's late output can still find.
const recentExecutions = 16

// An execution is an execute_request, from its arrival until it is answered.
// Every face's executions take this one path.
type execution struct {
	request
	run *Run // set in place of from, for a caller of Submit

	id          string
	by          string // the name of the caller's token
	code        string
	isSilent    bool
	stopOnError bool
	isAtomic    bool
	isDoomed    bool // an earlier cell of its sender has failed
	timeout     time.Duration

	// Set once it has been sent to the kernel.
	number, frame uint64
	hasBegun      bool // the kernel is in it, so a signal will reach it
	count         *int
	failure       *session.Failure // from its error output
	reply, idle   *wire.Message
	briefReply    json.RawMessage // what the record keeps of reply
	actions       []action
	stopping

	// Set once it has ended.
	recorded        session.Execution
	hasFailedAction bool
}

type endedExecution struct {
	messageID string
	number    uint64
}

// An ending is why the host ends a request that the kernel never will.
type ending struct {
	name, text, detail string
	fate               Fate
}

// parseExecution reads an execute_request, and mends what would make a kernel
// ignore it or abort other callers' cells.
func parseExecution(r request) (*execution, error) {
	var content struct {
		Code        *string `json:"code"`
		Silent      bool    `json:"silent"`
		StopOnError *bool   `json:"stop_on_error"`
		// Some kernels ignore a request without these.
		StoreHistory    json.RawMessage `json:"store_history"`
		AllowStdin      json.RawMessage `json:"allow_stdin"`
		UserExpressions json.RawMessage `json:"user_expressions"`
	}
	if err := json.Unmarshal(r.message.Content, &content); err != nil {
		return nil, errors.New("an execute_request's code must be a string, and its silent and stop_on_error booleans")
	}
	if content.Code == nil {
		return nil, errors.New("an execute_request needs code in its content")
	}
	mended := *r.message
	repairs := map[string]any{
		"stop_on_error": false, "silent": content.Silent, "allow_stdin": string(content.AllowStdin) == "true",
		"store_history": !content.Silent && string(content.StoreHistory) != "false",
	}
	if !bytes.HasPrefix(content.UserExpressions, []byte("{")) {
		repairs["user_expressions"] = struct{}{}
	}
	mended.Content = wire.Edit(mended.Content, repairs)
	r.message = &mended
	return &execution{
		request: r, id: uuid.NewString(), code: *content.Code, isSilent: content.Silent,
		stopOnError: !content.Silent && (content.StopOnError == nil || *content.StopOnError),
	}, nil
}

// enqueueCell queues an execution for the main shell.
func (k *Kernel) enqueueCell(e *execution) {
	if err := k.checkCode(e); err != nil {
		k.refuseCell(e, err)
		return
	}
	j := &job{cell: e, needsKernel: true, start: func() { k.dispatch(e) }}
	j.refuse = func(err error) { k.refuseCell(e, err) }
	if e.isAtomic {
		j.start = func() { k.saveThenDispatch(e) }
	}
	k.enqueue(j)
	if k.phase != live || len(k.queue) > 1 || len(k.running) > 0 {
		k.commitSoon()
	}
}

func (k *Kernel) saveThenDispatch(e *execution) {
	k.preparing = e
	k.save(func(_ session.Checkpoint, err error) {
		k.preparing = nil
		switch {
		case err != nil:
			k.refuseCell(e, err)
		case e.stoppedAs == session.StatusCancelled:
			k.cancelUnrun(e)
		default:
			k.dispatch(e)
		}
	})
}

func (k *Kernel) refuseCell(e *execution, err error) {
	if e.run != nil {
		e.run.end(err)
	} else {
		k.reject(e.request, errorName(err), err.Error())
	}
}

func errorName(err error) string {
	if errors.Is(err, ErrInvalid) {
		return "InvalidMessage"
	}
	return "KernelUnavailable"
}

func (k *Kernel) beginRecord(e *execution) {
	k.record.Timeline.Last++
	e.number = k.record.Timeline.Last
	code := e.code
	if !k.admitToHistory(recordOverhead + len(code)) {
		code = truncate(code, briefCodeBytes)
	}
	k.journal.recorder.Begin(session.Execution{
		ID: e.id, Number: e.number, Run: k.record.Run, Code: code, Silent: e.isSilent,
		Cell: truncate(wire.Text(e.message.Metadata, "cellId"), 64), Status: session.StatusRunning, Started: time.Now().UTC(),
	})
}

// dispatch sends an execution to the kernel. It is journalled first, so that a
// restarted gateway knows whose output it is reading.
func (k *Kernel) dispatch(e *execution) {
	clear(k.meters.told)
	k.meters.outputBytes = 0
	k.beginRecord(e)
	k.logStart(e)
	if e.run != nil {
		k.recallWidgets()
	}
	e.frame = k.pipe.Sent() + 1
	k.running = append(k.running, e)
	k.idleness.unsaved = true
	k.touch()
	k.write()
	k.sendToKernel(link.KindMessage, e.message)
	if limit := k.record.Limits.ExecutionSeconds.Duration(); limit > 0 {
		e.timeout = min(cmp.Or(e.timeout, limit), limit)
	}
	k.watch(e)
}

func (k *Kernel) runningCell(messageID string) *execution {
	for _, e := range k.running {
		if e.message.ID == messageID {
			return e
		}
	}
	return nil
}

// observe follows an execution's own iopub messages.
func (k *Kernel) observe(e *execution, m *wire.Message) {
	switch m.Type {
	case "execute_input":
		_ = json.Unmarshal(wire.Field(m.Content, "execution_count"), &e.count) // it may have none
		k.begun(e)
		if notice := k.record.Notice; notice != "" && !e.isSilent {
			k.record.Notice = ""
			k.warn(e.message.ID, notice)
		}
		if !e.isSilent {
			k.tellOfLocks()
		}
	case "error":
		k.tellOfLocks()
		e.failure = failureOf(m.Content)
	}
}

func failureOf(content json.RawMessage) *session.Failure {
	var failure struct {
		Name      string   `json:"ename"`
		Value     string   `json:"evalue"`
		Traceback []string `json:"traceback"`
	}
	_ = json.Unmarshal(content, &failure) // a field of the wrong type stays empty
	return (*session.Failure)(&failure)
}

// takeReply keeps an execute_reply, less the kernel-side extension's report.
func (k *Kernel) takeReply(e *execution, m *wire.Message) {
	e.reply = m
	if raw := wire.Field(m.Metadata, "cellblock"); raw != nil {
		stripped := *m
		stripped.Metadata = wire.Edit(m.Metadata, map[string]any{"cellblock": nil})
		e.reply = &stripped
		k.takeReport(e, raw)
	}
	k.finishIfComplete(e)
}

// finishIfComplete ends an execution once both its reply and its idle status are
// here. Both are held until then: no output trails the reply, which some clients
// would lose, and whoever has the reply finds the execution in the history.
func (k *Kernel) finishIfComplete(e *execution) {
	if e.reply == nil || e.idle == nil {
		k.probeSoon(e)
		return
	}
	k.crashes = 0
	k.finishWidgets(e)
	k.showPayloads(e)
	status := k.recordEnd(e)
	if status != session.StatusOK && e.stopOnError {
		k.abortAfter(e)
	}
	if jobs := k.followUps(e, status); len(jobs) > 0 {
		answer := func() { k.answerAfterFollowUps(e) }
		k.cutIn(append(jobs, &job{start: answer, refuse: func(error) { answer() }, isUrgent: true})...)
	} else {
		k.answerOnceStored(e)
	}
}

// abortAfter drops the cells that the same caller queued behind a failed one,
// once the failed one has been answered.
func (k *Kernel) abortAfter(failed *execution) {
	if failed.from == nil || failed.message.Subshell != "" {
		return
	}
	abort := func() { k.abortCells(func(e *execution) bool { return e.from == failed.from && e.isDoomed }) }
	for _, j := range k.queue {
		if j.cell != nil && j.cell.from == failed.from {
			j.cell.isDoomed = true
		}
	}
	k.cutIn(&job{start: abort, refuse: func(error) { abort() }, isUrgent: true})
}

func (k *Kernel) recordEnd(e *execution) session.Status {
	e.stopTimers()
	k.running = slices.DeleteFunc(k.running, func(other *execution) bool { return other == e })
	k.recent = append(k.recent[max(0, len(k.recent)+1-recentExecutions):], endedExecution{e.message.ID, e.number})
	var reply struct {
		Status string `json:"status"`
		Count  *int   `json:"execution_count"`
	}
	_ = json.Unmarshal(e.reply.Content, &reply) // an unreadable status counts as an error
	outcome := session.Outcome{Status: session.StatusOK, ExecutionCount: cmp.Or(reply.Count, e.count), At: time.Now().UTC()}
	switch reply.Status {
	case "ok":
	case "aborted", "abort":
		outcome.Status = session.StatusAborted
	default:
		outcome.Status, outcome.Error = session.StatusError, failureOf(e.reply.Content)
		if outcome.Error.Name == "" && e.failure != nil {
			outcome.Error = e.failure
		}
	}
	if e.stoppedAs == session.StatusTimeout || (e.stoppedAs != "" && outcome.Status != session.StatusOK) {
		outcome.Status = e.stoppedAs
	}
	if failure := outcome.Error; failure != nil && !k.admitToHistory(len(e.reply.Content)) {
		outcome.Error = &session.Failure{Name: truncate(failure.Name, briefCodeBytes), Value: truncate(failure.Value, briefCodeBytes)}
	}
	e.recorded = k.journal.recorder.Finish(e.number, outcome)
	k.logEnd(e, e.recorded)
	if e.run != nil {
		e.run.result.Execution = e.recorded
	}
	k.record.AwaitsPassword = k.record.AwaitsPassword && len(k.running) > 0
	if len(k.running) == 0 {
		k.record.Prompt = nil
	}
	k.touch()
	k.commit()
	return outcome.Status
}

// answer releases an ended execution's reply and idle status.
func (k *Kernel) answer(e *execution) {
	delete(k.busy, e.message.ID)
	e.from.Put(e.reply)
	k.clients.Broadcast(e.idle)
	if e.run != nil {
		e.run.end(nil)
	}
}

// failCell ends a running execution with an error of the host's.
func (k *Kernel) failCell(e *execution, end ending) {
	k.finishWidgets(e)
	content := errorContent(end)
	k.publish(e, k.invent(wire.IOPub, "error", e.message, content))
	content["status"], content["execution_count"] = "error", e.count
	e.reply, e.idle = k.invent(wire.Shell, "execute_reply", e.message, content), k.status("idle", e.message)
	if e.run != nil {
		e.run.result.Fate = end.fate
	}
	k.recordEnd(e)
	k.answer(e)
}

func errorContent(end ending) map[string]any {
	traceback := strings.Split(end.name+": "+end.text, "\n")
	if end.detail != "" {
		traceback = append(traceback, "The kernel's last words were:", end.detail)
	}
	return map[string]any{"ename": end.name, "evalue": end.text, "traceback": traceback}
}

// failRequests answers everything that the kernel had been sent.
func (k *Kernel) failRequests(end ending) {
	for _, e := range slices.Clone(k.running) {
		k.failCell(e, end)
	}
	k.rejectAsked(end.name, end.text)
	clear(k.busy)
}

func (k *Kernel) rejectAsked(name, text string) {
	for _, r := range k.asked {
		k.reject(r, name, text)
	}
	k.asked = nil
}

// failUndelivered ends the cells that a crashed gateway had journalled and not sent.
func (k *Kernel) failUndelivered(lastDelivered uint64) {
	for _, e := range slices.Clone(k.running) {
		if e.frame > lastDelivered {
			k.failCell(e, ending{name: "GatewayRestarted", text: "The gateway stopped before this cell reached the kernel, so it did not run.", fate: FateKept})
		}
	}
}

// recordUnrun puts a cell that never reached the kernel in the history.
func (k *Kernel) recordUnrun(e *execution) session.Execution {
	k.beginRecord(e)
	return k.journal.recorder.Finish(e.number, session.Outcome{Status: cmp.Or(e.stoppedAs, session.StatusAborted), At: time.Now().UTC()})
}

func (k *Kernel) answerAborted(e *execution) {
	e.from.Put(k.status("busy", e.message))
	e.from.Put(k.invent(wire.Shell, "execute_reply", e.message, map[string]any{"status": "aborted"}))
	e.from.Put(k.status("idle", e.message))
	k.restoreBusy(e.from)
}
