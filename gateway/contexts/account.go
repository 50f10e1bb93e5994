package contexts

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cellblock/cellblock/internal/rawjson"
	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/kernels/cells"
	"github.com/cellblock/cellblock/kernels/limits"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/session"
)

const maxPayloads = 16

// A limiter is what an account needs of its session.
type limiter interface {
	AdmitBeside(size int) *limits.Hit
	AdmitExtrasBeside(size int) bool
	LogLimit(name string, value any)
}

// An account makes outputs and a result of what a kernel says in one run, within the session's limits.
type account struct {
	session limiter
	limits  session.Limits
	request *wire.Message
	observe func(*wire.Message)

	meter   limits.Meter // of this run's output and notices
	reply   *wire.Message
	failure *session.Failure
}

// take returns a message that is the run's own, and no output.
func (a *account) take(parts [][]byte) *wire.Message {
	m, err := wire.FromParts(parts)
	switch isOwn := m != nil && m.ParentID == a.request.ID; {
	case m == nil:
	case err != nil:
		a.notice(fmt.Sprintf("A %.40s message from the kernel was left out: %v.", m.Type, err))
	case !isOwn: // an earlier run's thread may well be at work for this one, but can't clear or fail it
		if m.IsOutput() && m.Type != "clear_output" && m.Type != "error" && m.Type != "execute_result" {
			a.show(m)
		}
	case m.IsOutput():
		a.show(m)
	case m.Channel == wire.Shell && a.reply == nil:
		a.reply = m
	default:
		return m
	}
	return nil
}

func (a *account) show(m *wire.Message) {
	if m.Type == "error" && a.failure == nil { // always, so that its end is never a riddle
		a.failure = cells.FailureOf(m.Content)
		a.observe(m)
	} else {
		for _, piece := range wire.SplitStream(m) {
			a.showWithinLimits(piece)
		}
	}
	for _, hit := range limits.Diagnose(&a.limits, m).Hits {
		a.meet(hit)
	}
}

func (a *account) showWithinLimits(m *wire.Message) {
	var hit *limits.Hit
	own := &session.Limits{OutputBytes: a.limits.OutputBytes} // the rate is the whole session's
	admitted := limits.Admit(m, func(extraBytes int) bool {
		size := m.Size() - extraBytes
		if hit = a.meter.AdmitMessage(own, size, size-len(m.Header)-len(m.Parent), time.Time{}); hit == nil {
			hit = a.session.AdmitBeside(size)
		}
		return hit == nil
	}, func(extraBytes int) bool {
		return a.meter.AdmitExtras(own, extraBytes, extraBytes, time.Time{}) && a.session.AdmitExtrasBeside(extraBytes)
	})
	if hit == nil {
		a.observe(admitted)
	} else {
		a.meet(hit)
	}
}

func (a *account) meet(hit *limits.Hit) {
	if a.notice(hit.Text) {
		a.session.LogLimit(hit.Name, hit.Value)
	}
}

// notice is false if the run has had this one, or too many.
func (a *account) notice(text string) bool {
	isNew := a.meter.AdmitNotice(text)
	if isNew {
		a.observe(wire.Notice("", a.request.Header, text))
	}
	return isNew
}

func (a *account) takeGap(gap link.Gap) {
	if gap.TooLarge {
		a.notice(fmt.Sprintf("An output of %d bytes was left out: the limit for one message is %d MiB.", gap.Bytes, wire.MaxMessageBytes>>20))
	} else {
		a.notice(fmt.Sprintf("%d bytes of output were lost here: the sandbox's buffer filled.", gap.Bytes))
	}
}

// result is for a run that the guest has ended. stoppedAs is why the gateway asked for that, if it did.
func (a *account) result(end link.RunEnd, stoppedAs session.Status) kernels.Result {
	result := kernels.Result{Fate: kernels.FateKept, Execution: session.Execution{Status: session.StatusError, Error: a.failure}}
	ran := &result.Execution
	if end.Exit != nil {
		result.Fate = kernels.FateLost
	}
	switch {
	case a.reply != nil:
		a.readReply(&result)
	case end.Exit != nil:
		ran.Error = a.fail("DeadKernelError", describeEnd(end), fmt.Sprintf("%.4096s", end.Exit.Stderr))
	case !end.IsStopped && a.failure == nil:
		ran.Error = a.fail("KernelError", "The context's kernel ended the code without a reply.", "")
	}
	if end.IsStopped && (stoppedAs == session.StatusTimeout || ran.Status != session.StatusOK) {
		ran.Status = cmp.Or(stoppedAs, session.StatusCancelled)
	}
	return result
}

func (a *account) readReply(result *kernels.Result) {
	ran, content := &result.Execution, a.reply.Content
	_ = json.Unmarshal(wire.Field(content, "execution_count"), &ran.ExecutionCount) // it may have none
	switch wire.Text(content, "status") {
	case "ok":
		ran.Status, ran.Error = session.StatusOK, nil
	case "aborted", "abort":
		ran.Status = session.StatusAborted
	default:
		if failure := cells.FailureOf(content); failure.Name != "" || a.failure == nil {
			ran.Error = failure
		}
	}
	count := 0
	for payload := range rawjson.Items(wire.Field(content, "payload")) {
		if count++; count <= maxPayloads && wire.Text(payload, "source") == "page" { // as for `name?`
			a.show(wire.New(wire.IOPub, "display_data", "", a.request, map[string]json.RawMessage{"data": wire.Field(payload, "data")}))
		}
	}
	if result.Report = wire.Field(a.reply.Metadata, "cellblock"); wire.Field(result.Report, "actions") != nil {
		a.notice("The magics for checkpoints and undo work only in the session's own kernel, and did nothing here.")
	}
}

// takenBack is for a run whose sandbox has gone back in time, or been replaced.
func (a *account) takenBack(lost session.LostCommands, began time.Time) kernels.Result {
	why := "The session was rolled back, restarted or recovered from a crash."
	if loss, isKnown := lost.Of(began); isKnown && !began.IsZero() {
		why = loss.Cause
	}
	failure := a.fail("SessionRestored", "The execution was cut short. "+why, "")
	return kernels.Result{Execution: session.Execution{Status: session.StatusError, Error: failure}}
}

// fail shows an error of the gateway's.
func (a *account) fail(name, text, lastWords string) *session.Failure {
	failure := &session.Failure{Name: name, Value: text, Traceback: []string{name + ": " + text}}
	if lastWords != "" {
		failure.Traceback = slices.Concat(failure.Traceback, []string{"The kernel's last words were:"}, strings.Split(lastWords, "\n"))
	}
	a.observe(wire.New(wire.IOPub, "error", "", a.request, map[string]any{"ename": name, "evalue": text, "traceback": failure.Traceback}))
	return failure
}

func describeEnd(end link.RunEnd) string {
	const anew = " The next code there gets a new one. The session's files and its other kernels are not touched."
	switch end.Reason {
	case link.EndRestarted:
		return "The context was restarted."
	case link.EndRemoved:
		return "The context was deleted, or its session was restarted."
	case link.EndIgnored:
		return fmt.Sprintf("The code ignored its interrupt for %s, so the context's kernel was killed.", link.StopGrace) + anew
	}
	return fmt.Sprintf("The context's kernel ended (%s).", describeExit(*end.Exit)) + anew
}

func describeExit(exit link.Exit) string {
	switch {
	case exit.OutOfMemory:
		return "the session ran out of memory"
	case exit.Signal != "":
		return fmt.Sprintf("signal %.16s", exit.Signal)
	}
	return fmt.Sprintf("exit code %d", exit.Code)
}
