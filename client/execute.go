package client

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/cellblock/cellblock/internal/apibody"
)

// cancelGrace is how long a call goes on after its context, to stop what it began.
const cancelGrace = 10 * time.Second

// ExecuteOptions say how to run code.
type ExecuteOptions struct {
	// Context is the id of a [Context] to run in, and Language chooses that language's default
	// one. Neither goes with Atomic or IdempotencyKey.
	Context, Language string
	// Timeout interrupts the code; 30 seconds by default.
	Timeout time.Duration
	// Atomic rolls the session back if the code fails. Shared workspaces and
	// network effects are outside that.
	Atomic bool
	// Inputs answer input() in order.
	Inputs []string
	// MaxOutputBytes caps the result's outputs, keeping head and tail; 1 MiB by default.
	MaxOutputBytes int
	// IdempotencyKey makes a retry safe: in one session, a key runs once.
	IdempotencyKey string
	// OnOutput is given each output as it comes, on the calling goroutine. If it
	// falls too far behind, a line on stderr counts what it missed.
	OnOutput func(Output)
}

func cellBody(code string, timeout time.Duration, inputs []string, maxOutputBytes int) apibody.Cell {
	return apibody.Cell{Code: &code, Timeout: seconds(timeout), Inputs: inputs, MaxOutputBytes: maxOutputBytes}
}

// Execute runs code and waits for its result, through any short break in the
// connection. If ctx ends first, the execution is cancelled.
func (s *Session) Execute(ctx context.Context, code string, o *ExecuteOptions) (*Result, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	// Without the answer to Start there would be no id to cancel.
	longer, release := lingering(ctx, cancelGrace)
	defer release()
	e, err := s.Start(longer, code, o)
	if err != nil {
		if ctx.Err() != nil {
			err = ctx.Err()
		}
		return nil, err
	}
	result, err := e.Follow(ctx, orZero(o).OnOutput)
	if err != nil && ctx.Err() != nil {
		if _, err := e.Cancel(longer); err != nil && longer.Err() == nil {
			return nil, errors.Join(ctx.Err(), fmt.Errorf("cancel the execution: %w", err))
		}
	}
	return result, err
}

// An Execution is the handle of code that was started. It outlives the connection.
type Execution struct {
	session *Session
	id      string
}

// Start queues code and returns at once. It doesn't use o.OnOutput: see [Execution.Follow].
func (s *Session) Start(ctx context.Context, code string, o *ExecuteOptions) (*Execution, error) {
	options := orZero(o)
	r := s.post("/execute", apibody.Execute{
		Cell: cellBody(code, options.Timeout, options.Inputs, options.MaxOutputBytes), Atomic: options.Atomic, Background: true,
		Context: options.Context, Language: options.Language,
	})
	if options.IdempotencyKey != "" {
		r.header = http.Header{"Idempotency-Key": {options.IdempotencyKey}}
	}
	result, err := fetch[Result](ctx, s.client, r)
	if err != nil {
		return nil, err
	}
	return s.Execution(result.ID), nil
}

// Execution gives the handle of an execution by its id. It makes no request.
func (s *Session) Execution(id string) *Execution { return &Execution{s, id} }

// ID is the execution's id, here and in the history.
func (e *Execution) ID() string { return e.id }

func (e *Execution) route() string { return "/executions" + segment(e.id) }

// Peek gives the result so far.
func (e *Execution) Peek(ctx context.Context) (*Result, error) {
	return fetch[Result](ctx, e.session.client, e.session.get(e.route(), nil))
}

// Wait gives the final result, through any short break in the connection. The end
// of ctx ends only the wait.
func (e *Execution) Wait(ctx context.Context) (result *Result, err error) {
	const pollSeconds = 25 // less than proxies allow a quiet request
	for err == nil && (result == nil || !result.Status.Ended()) {
		err = resume(ctx, func() (err error) {
			result, err = fetch[Result](ctx, e.session.client, e.session.get(e.route(), queryOf("wait", pollSeconds)))
			return err
		})
	}
	return result, err
}

// Follow is Wait that also gives onOutput each output once, from the first.
func (e *Execution) Follow(ctx context.Context, onOutput func(Output)) (result *Result, err error) {
	if onOutput == nil {
		return e.Wait(ctx)
	}
	stream := outputStream(e.session.get(e.route()+"/events", nil), onOutput, &result)
	err = resume(ctx, func() error { return stream.read(ctx, e.session.client) })
	return result, err
}

// Cancel withdraws the execution if it is queued, and interrupts it if it runs. It
// never touches another, and gives the result as it then is.
func (e *Execution) Cancel(ctx context.Context) (*Result, error) {
	return fetch[Result](ctx, e.session.client, e.session.post(e.route()+"/cancel", nil))
}

func outputStream(r request, onOutput func(Output), result **Result) *eventStream {
	return &eventStream{request: r, handle: func(name string, data []byte) error {
		switch name {
		case "output":
			output, err := decode[Output](data)
			if err == nil {
				onOutput(*output)
			}
			return err
		case "gap":
			gap, err := decode[map[string]any](data)
			if err == nil {
				onOutput(Output{Type: "stream", Name: "stderr", Text: fmt.Sprintf("\n[… %.0f outputs missed …]\n", (*gap)["missed_events"])})
			}
			return err
		case "result":
			return last(data, result)
		}
		return nil
	}}
}

// last decodes the event that ends a stream.
func last[T any](data []byte, into **T) (err error) {
	if *into, err = decode[T](data); err != nil {
		return err
	}
	return errStreamDone
}

// OnceOptions say how to run code in a session of its own.
type OnceOptions struct {
	// These are as in [CreateOptions].
	Image     string            `json:"image,omitempty"`
	Profile   string            `json:"profile,omitempty"`
	Env       map[string]string `json:"env,omitempty"`
	Limits    Limits            `json:"limits,omitzero"`
	Network   *Network          `json:"network,omitempty"`
	Replay    string            `json:"replay,omitempty"`
	Workspace string            `json:"workspace,omitempty"`
	DataSets  []string          `json:"data_sets,omitempty"`
	Sudo      bool              `json:"sudo,omitempty"`

	// These are as in [ExecuteOptions].
	Language       string        `json:"language,omitempty"`
	Timeout        time.Duration `json:"-"`
	Inputs         []string      `json:"-"`
	MaxOutputBytes int           `json:"-"`
	OnOutput       func(Output)  `json:"-"`

	Cargo Cargo `json:"-"`
}

// ExecuteOnce runs code in a fresh sandbox, which is destroyed when the code, ctx
// or the connection ends. [Result.Files] has the files that the code wrote.
func (c *Client) ExecuteOnce(ctx context.Context, code string, o *OnceOptions) (result *Result, err error) {
	options := orZero(o)
	files := options.Cargo
	r, err := files.attach(request{method: http.MethodPost, path: "/v1/execute", body: struct {
		OnceOptions
		apibody.Cell
		apibody.FileOptions
	}{options, cellBody(code, options.Timeout, options.Inputs, options.MaxOutputBytes), apibody.FileOptions{Dir: files.Dir, MaxBytes: files.maxBytes()}}})
	switch {
	case err != nil:
		return nil, err
	case options.OnOutput == nil && files.OnPiece == nil && files.MaxBytes <= 0:
		return fetch[Result](ctx, c, r)
	case options.OnOutput == nil:
		options.OnOutput = func(Output) {}
	}
	stream := outputStream(r, options.OnOutput, &result)
	fill := files.receive(stream)
	if err = stream.read(ctx, c); err == nil {
		fill(result.Files)
	}
	return result, err
}
