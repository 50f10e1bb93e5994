package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/cellblock/cellblock/gateway/agent"
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/apibody"
	"github.com/cellblock/cellblock/internal/budget"
	"github.com/cellblock/cellblock/kernels"
)

const (
	maxExecuteBytes = 16 << 20
	// cancelWait is how long a cancel waits for the end, which a kill may delay.
	cancelWait = 30 * time.Second
)

func readCode(w http.ResponseWriter, r *web.Request, into any, body *apibody.Cell) (agent.Request, error) {
	raw, err := web.ReadBody(w, r, maxExecuteBytes)
	if err != nil {
		return agent.Request{}, err
	}
	if err := web.DecodeJSON(raw, into, true); err != nil {
		return agent.Request{}, err
	}
	if body.Code == nil {
		return agent.Request{}, web.Errorf(http.StatusBadRequest, `the request needs code, as in {"code": "1 + 1"}`)
	}
	timeout, err := cellTimeout(body.Timeout)
	return agent.Request{By: r.TokenName, Code: *body.Code, Timeout: timeout, Inputs: body.Inputs, OutputBytes: body.MaxOutputBytes}, err
}

// cellTimeout is 0, which means the default, if seconds is absent.
func cellTimeout(seconds *float64) (time.Duration, error) {
	if seconds == nil {
		return 0, nil
	}
	if *seconds >= 0.001 && *seconds <= maxSeconds {
		return duration("timeout", *seconds)
	}
	return 0, web.Errorf(http.StatusBadRequest, "timeout must be from 0.001 to %d seconds, not %v", maxSeconds, *seconds)
}

func (f *face) execute(w http.ResponseWriter, r *web.Request, k *kernels.Kernel) error {
	var body apibody.Execute
	request, err := readCode(w, r, &body, &body.Cell)
	if err != nil {
		return err
	}
	if body.Stream && body.Background {
		return web.Errorf(http.StatusBadRequest, "a request can have stream or background, not both")
	}
	after, err := lastEventID(r)
	if err != nil {
		return err
	}
	request.Atomic, request.Key = body.Atomic, r.Header.Get("Idempotency-Key")
	request.Context, request.Language = body.Context, body.Language
	e, err := f.agents.Start(r.Context(), k, request)
	if err != nil {
		return sandboxError(err)
	}
	path, isStream := executionPath(k.ID(), e), !body.Background && (body.Stream || wantsEvents(r))
	var result *agent.Result
	if body.Background || isStream { // the caller gets the id, and may come back with it to any gateway
		err = e.Stored(r.Context())
	} else {
		result, err = e.Wait(r.Context())
	}
	switch isMoved := errors.Is(err, kernels.ErrMoved); {
	case isMoved && isStream:
		return web.Continuation(fmt.Sprintf("%s/events?%s", path, web.ContinuationMark))
	case isMoved && body.Background:
		return web.Continuation(fmt.Sprintf("%s?%s", path, web.ContinuationMark))
	case isMoved:
		return web.Continuation(fmt.Sprintf("%s?wait=%d&%s", path, maxSeconds, web.ContinuationMark))
	case err != nil:
		return err
	case body.Background:
		return f.writeAccepted(w, r, e)
	case isStream:
		streamExecution(w, r, e, after, nil)
		return nil
	}
	return web.WriteJSON(w, http.StatusOK, result)
}

func executionPath(sessionID string, e *agent.Execution) string {
	return "/v1/sessions/" + sessionID + "/executions/" + e.ID()
}

// writeAccepted answers a request to execute in the background.
func (f *face) writeAccepted(w http.ResponseWriter, r *web.Request, e *agent.Execution) error {
	w.Header().Set("Location", f.baseURL+executionPath(r.PathValue("id"), e))
	return writeResult(w, http.StatusAccepted)(e.Peek(r.Context()))
}

func writeResult(w http.ResponseWriter, status int) func(*agent.Result, error) error {
	return func(result *agent.Result, err error) error {
		if err != nil {
			return err
		}
		return web.WriteJSON(w, status, result)
	}
}

func (f *face) executeOnce(w http.ResponseWriter, r *web.Request) error {
	var body struct {
		apibody.Cell
		freshBody
		freshFiles
		Language string `json:"language"`
	}
	form, first, err := openForm(w, r)
	if err != nil {
		return err
	}
	request, err := readCode(w, first, &body, &body.Cell)
	if err != nil {
		return err
	}
	if r.Header.Get("Idempotency-Key") != "" {
		return web.Errorf(http.StatusBadRequest, "an Idempotency-Key needs a session, and this route keeps none")
	}
	request.Language = body.Language
	options := body.options(r)
	options.Lifetime = max(request.Timeout, agent.DefaultTimeout) + time.Minute
	isStream, files := body.Stream || wantsEvents(r), &body.freshFiles
	files.form = form
	if err := files.prepare(&options, isStream); err != nil {
		return err
	}
	return f.agents.InFreshSession(r.Context(), options, func(k *kernels.Kernel) error {
		if err := f.putFiles(r, k, files); err != nil {
			return err
		}
		e, err := f.agents.Start(r.Context(), k, request)
		if err != nil {
			return err
		}
		if isStream {
			streamExecution(w, r, e, 0, func(stream *eventStream, result agent.Result) agent.Result {
				return f.completeOnce(r, k, files, stream, result)
			})
			return nil
		}
		result, err := e.Wait(r.Context())
		if err != nil {
			return err
		}
		// The caller needn't wait for the sandbox to be removed.
		defer func() { _ = http.NewResponseController(w).Flush() }()
		return web.WriteJSON(w, http.StatusOK, f.completeOnce(r, k, files, nil, *result))
	})
}

// withExecution serves a route whose {execution} is an execution's id.
func (f *face) withExecution(handler func(http.ResponseWriter, *web.Request, *agent.Execution) error) web.SessionHandler {
	return func(w http.ResponseWriter, r *web.Request, k *kernels.Kernel) error {
		e, err := f.agents.Find(r.Context(), k, r.PathValue("execution"))
		if errors.Is(err, kernels.ErrNotFound) && r.URL.Query().Has(web.ContinuationMark) {
			return web.Errorf(http.StatusServiceUnavailable, "the session's node was lost before this execution was recorded, and its effects on the session with it")
		}
		if err != nil {
			return err
		}
		return handler(w, r, e)
	}
}

func (f *face) getExecution(w http.ResponseWriter, r *web.Request, e *agent.Execution) error {
	if query := r.URL.Query(); query.Has(web.ContinuationMark) && !query.Has("wait") { // the session moved as it was accepted
		return f.writeAccepted(w, r, e)
	}
	seconds, err := web.QueryNumber(r, "wait")
	if err != nil {
		return err
	}
	return writeResult(w, http.StatusOK)(resultWithin(r.Context(), e, time.Duration(min(seconds, maxSeconds))*time.Second))
}

func cancelExecution(w http.ResponseWriter, r *web.Request, e *agent.Execution) error {
	if err := e.Cancel(r.Context()); err != nil {
		return err
	}
	return writeResult(w, http.StatusOK)(resultWithin(r.Context(), e, cancelWait))
}

func resultWithin(ctx context.Context, e *agent.Execution, wait time.Duration) (*agent.Result, error) {
	if wait > 0 {
		limited, cancel := context.WithTimeout(ctx, wait)
		defer cancel()
		if result, err := e.Wait(limited); !errors.Is(err, context.DeadlineExceeded) {
			return result, err
		}
	}
	return e.Peek(ctx)
}

func followExecution(w http.ResponseWriter, r *web.Request, e *agent.Execution) error {
	after, err := lastEventID(r)
	if err == nil {
		streamExecution(w, r, e, after, nil)
	}
	return err
}

// streamExecution sends the events that follow after, and then the result,
// through edit if that is set.
func streamExecution(w http.ResponseWriter, r *web.Request, e *agent.Execution, after uint64, edit func(*eventStream, agent.Result) agent.Result) {
	stream := openEventStream(w)
	defer stream.close()
	stream.send("started", 0, map[string]string{"id": e.ID()})
	// Any number of readers can follow an execution, and each decodes its own copy.
	var admit func(int64) error
	if r.Method == http.MethodGet {
		admit = budget.Of(r.Context()).Take
	}
	for stream.flush() == nil {
		if admit != nil {
			budget.Of(r.Context()).Release()
		}
		events, err := e.Events(r.Context(), after, admit)
		if err != nil {
			stream.fail(err)
			return
		}
		if len(events) == 0 {
			switch result, err := e.Wait(r.Context()); {
			case err != nil:
				stream.fail(err)
			case edit != nil:
				stream.send("result", 0, edit(stream, *result))
			default:
				stream.send("result", 0, result)
			}
			return
		}
		if missed := events[0].Number - after - 1; missed > 0 {
			stream.send("gap", events[0].Number-1, map[string]uint64{"missed_events": missed})
		}
		for _, event := range events {
			stream.send("output", event.Number, event)
			after = event.Number
		}
	}
}
