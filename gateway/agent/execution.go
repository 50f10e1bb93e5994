package agent

import (
	"cmp"
	"container/list"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/tenants"
	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/session"
)

// The defaults and bounds of a Request.
const (
	DefaultTimeout     = 30 * time.Second
	DefaultOutputBytes = 1 << 20
	MinOutputBytes     = 1 << 10
	MaxOutputBytes     = 16 << 20

	maxKeyBytes = 256
	// minEventBytes of messages are kept for readers who resume.
	minEventBytes = 4 << 20
)

// StatusQueued is the status of an execution that waits for its turn.
const StatusQueued session.Status = "queued"

// A Request is code to run. Zero values mean the default.
// As JSON it moves with its session, perhaps to a node of the next release.
type Request struct {
	Code    string        `json:"code"`
	Timeout time.Duration `json:"timeout"`
	Atomic  bool          `json:"atomic"`
	// Env is set for this execution alone, and is not recorded.
	Env map[string]string `json:"env"`
	// Inputs answer input() in order.
	Inputs []string `json:"inputs"`
	// OutputBytes caps the result's outputs.
	OutputBytes int `json:"output_bytes"`
	// Key makes a retry safe: in one session, a key runs once.
	Key string `json:"key"`
	// By names the caller's token, for the audit log. By default it is the context's.
	By string `json:"by"`
}

func (r *Request) settle() error {
	r.Timeout, r.OutputBytes = cmp.Or(r.Timeout, DefaultTimeout), cmp.Or(r.OutputBytes, DefaultOutputBytes)
	switch {
	case r.OutputBytes < MinOutputBytes || r.OutputBytes > MaxOutputBytes:
		return kernels.Refuse(kernels.ErrInvalid, "the cap on output must be from %d to %d bytes, not %d", MinOutputBytes, MaxOutputBytes, r.OutputBytes)
	case len(r.Key) > maxKeyBytes:
		return kernels.Refuse(kernels.ErrInvalid, "an idempotency key has at most %d bytes, not %d", maxKeyBytes, len(r.Key))
	}
	return nil
}

func (r *Request) digest() [sha256.Size]byte {
	return sha256.Sum256(fmt.Appendf(nil, "%q %q %d %t %q %d", r.Env, r.Code, r.Timeout, r.Atomic, r.Inputs, r.OutputBytes))
}

// An Execution is a request that was started. It outlives its caller's connection.
type Execution struct {
	service  *Service
	kernel   *kernels.Kernel
	id       string
	limit    int
	timeout  time.Duration
	warnings []client.Warning
	// stored is its number, if only the history knows it. It then has no run.
	stored uint64

	mu       sync.Mutex // taken under the session's lock
	run      *kernels.Watch
	outputs  collector
	events   eventLog
	hasEnded bool
	result   *Result
	err      error

	// Guarded by the service's lock.
	place     *list.Element
	keptBytes int
	keptSince time.Time
}

// Start queues a request. If its key was used before, it returns that execution.
func (s *Service) Start(ctx context.Context, k *kernels.Kernel, r Request) (*Execution, error) {
	if err := r.settle(); err != nil {
		return nil, err
	}
	l, id := s.ledgerOf(k), uuid.NewString()
	if r.By = cmp.Or(r.By, tenants.TokenName(ctx)); r.Key != "" {
		l.claiming.Lock()
		defer l.claiming.Unlock()
		// An id that follows from the key lets the history recognise a retry.
		id = uuid.NewSHA1(uuid.NameSpaceURL, []byte(k.ID()+"/"+r.Key)).String()
		if earlier, err := s.retried(ctx, l, id, r); earlier != nil || err != nil {
			return earlier, err
		}
	}
	return s.submit(l, id, r)
}

func (s *Service) submit(l *ledger, id string, r Request) (*Execution, error) {
	k := l.kernel
	e := &Execution{service: s, kernel: k, id: id, limit: r.OutputBytes, timeout: r.Timeout, warnings: findWarnings(r.Code)}
	e.outputs.limit, e.events.limit = r.OutputBytes, max(r.OutputBytes, minEventBytes)
	run, err := k.Submit(kernels.Submission{
		ID: id, By: r.By, Code: r.Code, Env: r.Env, Timeout: r.Timeout, Atomic: r.Atomic, Inputs: r.Inputs, Describe: true, Observe: e.observe, OutputBytes: r.OutputBytes,
	})
	if err != nil {
		return nil, err
	}
	e.mu.Lock()
	e.run = run
	e.mu.Unlock()
	s.add(l, e, r)
	go func() {
		e.finish(run.Wait(context.Background()))
		s.retire(l, e)
	}()
	for _, warning := range e.warnings {
		s.log.Info("code has a warning", "session", k.ID(), "execution", e.id, "kind", warning.Kind, "line", warning.Line)
	}
	return e, nil
}

// Execute runs a request and waits for its result. The end of ctx cancels it.
func (s *Service) Execute(ctx context.Context, k *kernels.Kernel, r Request) (*Result, error) {
	e, err := s.Start(ctx, k, r)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = e.Cancel() })() // the caller has gone
	return e.Wait(ctx)
}

// InFreshSession gives work a new session, and then deletes it.
func (s *Service) InFreshSession(ctx context.Context, o kernels.Options, work func(*kernels.Kernel) error) error {
	lifetime := cmp.Or(o.Lifetime, 24*time.Hour)
	o.IsTemporary, o.Lifetime, o.By = true, 0, cmp.Or(o.By, tenants.TokenName(ctx))
	k, err := s.kernels.Create(ctx, o)
	if err != nil {
		return err
	}
	defer func() {
		if err := k.Delete(); err != nil {
			s.log.Warn("a temporary session was not deleted", "session", k.ID(), "error", err)
		}
	}()
	// A lifetime ends work that never does. Its limits may allow less.
	if latest := k.View().Expires; latest.IsZero() || time.Until(latest) > lifetime {
		if err := k.Update(kernels.Settings{Lifetime: &lifetime}); err != nil {
			return err
		}
	}
	return work(k)
}

// ID is the execution's id, here and in the history.
func (e *Execution) ID() string { return e.id }

func (e *Execution) observe(m *wire.Message) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.hasEnded {
		e.outputs.apply(m)
		e.events.add(m)
	}
}

// finish builds the result. Every waiter calls it, so none waits for another goroutine.
func (e *Execution) finish(ran kernels.Result, err error) {
	// After a move or a stop, the session's next gateway may still have a result.
	if err != nil && !errors.Is(err, kernels.ErrMoved) && e.kernel.Err() == nil {
		err = web.Final{Cause: err}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.hasEnded {
		return
	}
	if e.hasEnded, e.err = true, err; err == nil {
		e.result = e.describe(ran.Execution, e.outputs.outputs())
		e.result.takeEffects(ran, e.timeout)
	}
	e.run, e.outputs = nil, collector{} // the run holds the code, and the kernel's whole report
	e.events.wake()
}

func (e *Execution) running() *kernels.Watch {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.run
}

// Wait returns the result, which callers share and must not change. It gives an
// error if the code could not be run at all. The end of ctx ends only the wait.
func (e *Execution) Wait(ctx context.Context) (*Result, error) {
	if e.stored != 0 {
		return e.awaitStored(ctx)
	}
	if run := e.running(); run != nil {
		ran, err := run.Wait(ctx)
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		e.finish(ran, err)
	}
	return e.result, e.err
}

// Peek returns the result so far.
func (e *Execution) Peek(ctx context.Context) (*Result, error) {
	if e.stored != 0 {
		return e.readStored(ctx)
	}
	head := session.Execution{Status: StatusQueued}
	if run := e.running(); run != nil {
		if head.Number = run.Number(); head.Number != 0 {
			head.Status = session.StatusRunning
		}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.hasEnded {
		return e.result, e.err
	}
	return e.describe(head, e.outputs.outputs()), nil
}

// Cancel withdraws the execution if it is queued, and interrupts it if it runs.
// It does nothing to one that has ended, and never touches another.
func (e *Execution) Cancel() error {
	return e.kernel.Cancel(context.Background(), e.id)
}
