package agent

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"sync"
	"time"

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

	// minEventBytes of messages are kept for readers who resume.
	minEventBytes = 4 << 20
)

// StatusQueued is the status of an execution that waits for its turn.
const StatusQueued session.Status = "queued"

// A Request is code to run. Zero values mean the default.
type Request struct {
	Code    string
	Timeout time.Duration
	Atomic  bool
	// Env is set for this execution alone, and is not recorded.
	Env map[string]string
	// Inputs answer input() in order.
	Inputs []string
	// OutputBytes caps the result's outputs.
	OutputBytes int
	// Key makes a retry safe: in one session, a key runs once.
	Key string
	// By names the caller's token, for the audit log. By default it is the context's.
	By string
	// Context or Language chooses another kernel than the session's own.
	Context, Language string
}

// An Execution gathers the result of a cell. It outlives its caller's connection.
type Execution struct {
	service  *Service
	kernel   *kernels.Kernel
	id       string
	context  string // empty for the session's own kernel
	limit    int
	timeout  time.Duration
	warnings []client.Warning
	// stored is its number, if only the history knows it. It then has no watch.
	stored   uint64
	answered <-chan struct{}
	begin    func()

	mu      sync.Mutex // taken under the session's lock
	watch   watch
	outputs collector
	events  eventLog
	// isPartial says that some output came before the execution was followed, so the result's is read from the history.
	isPartial bool
	hasEnded  bool
	result    *Result
	err       error

	// Guarded by the service's lock.
	place     *list.Element
	keptBytes int
	keptSince time.Time
}

// Start queues a request. If its key was used before, it returns that execution.
// Call Stored before telling anyone its id.
func (s *Service) Start(ctx context.Context, k *kernels.Kernel, r Request) (*Execution, error) {
	r.Timeout, r.OutputBytes = cmp.Or(r.Timeout, DefaultTimeout), cmp.Or(r.OutputBytes, DefaultOutputBytes)
	if r.OutputBytes < MinOutputBytes || r.OutputBytes > MaxOutputBytes {
		return nil, kernels.Refuse(kernels.ErrInvalid, "the cap on output must be from %d to %d bytes, not %d", MinOutputBytes, MaxOutputBytes, r.OutputBytes)
	}
	r.By = cmp.Or(r.By, tenants.TokenName(ctx))
	if e, err := s.startBeside(ctx, k, r); e != nil || err != nil {
		return e, err
	}
	w, err := k.Submit(kernels.Submission{
		Key: r.Key, By: r.By, Code: r.Code, Env: r.Env, Timeout: r.Timeout, Atomic: r.Atomic, Inputs: r.Inputs,
		Describe: true, OutputBytes: r.OutputBytes,
	})
	if err != nil {
		return nil, err
	}
	return s.follow(k, w, r), nil
}

// follow gives a cell's one Execution. r has what is known of its request.
func (s *Service) follow(k *kernels.Kernel, w *kernels.Watch, r Request) *Execution {
	e := &Execution{service: s, kernel: k, id: w.ID(), limit: cmp.Or(r.OutputBytes, DefaultOutputBytes), timeout: r.Timeout}
	if w.IsRecorded() {
		e.stored = w.Number()
		return cmp.Or(s.lookUp(k, e.id).begun(), e)
	}
	e.watch, e.answered, e.warnings = w, w.Answered(), findWarnings(r.Code)
	e.outputs.limit, e.events.limit = e.limit, max(e.limit, minEventBytes)
	e.begin = sync.OnceFunc(func() {
		if w.View().IsNotebook { // only the history masks a password that was typed there
			e.skip(0, false)
		} else {
			w.Observe(e.skip, e.observe)
		}
		go func() {
			e.finish(w.Wait(context.Background()))
			s.retire(e)
		}()
		for _, warning := range e.warnings {
			s.log.Info("code has a warning", "session", k.ID(), "execution", e.id, "kind", warning.Kind, "line", warning.Line)
		}
	})
	return s.register(e).begun()
}

// begun returns once the execution has the output that was waiting for it.
func (e *Execution) begun() *Execution {
	if e != nil {
		e.begin()
	}
	return e
}

// Execute runs a request and waits for its result. The end of ctx cancels it.
func (s *Service) Execute(ctx context.Context, k *kernels.Kernel, r Request) (*Result, error) {
	e, err := s.Start(ctx, k, r)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, e.Abandon)() // the caller has gone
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

// Stored returns once the execution would outlive the gateway.
func (e *Execution) Stored(ctx context.Context) error {
	if w := e.unanswered(); w != nil {
		return w.Stored(ctx)
	}
	if errors.Is(e.err, kernels.ErrMoved) {
		return e.err
	}
	return nil
}

func (e *Execution) skip(missed uint64, isWhole bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.events.dropped, e.isPartial = missed, !isWhole
}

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
		e.result.FromHistory = e.isPartial && len(ran.Report) == 0
	}
	e.watch, e.outputs = nil, collector{} // the watch holds the code, and the kernel's whole report
	e.events.wake()
}

func (e *Execution) unanswered() watch {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.watch
}

// number is the place in the history, or 0 if it has none or was refused.
func (e *Execution) number() uint64 {
	if w := e.unanswered(); w != nil {
		return w.Number()
	}
	if e.result == nil {
		return e.stored
	}
	return e.result.Number
}

// Wait returns the result, which callers share and must not change. It gives an
// error if the code could not be run at all. The end of ctx ends only the wait.
func (e *Execution) Wait(ctx context.Context) (*Result, error) {
	if w := e.unanswered(); w != nil {
		ran, err := w.Wait(ctx)
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		e.finish(ran, err)
	}
	return e.Peek(ctx)
}

// Peek returns the result so far.
func (e *Execution) Peek(ctx context.Context) (*Result, error) {
	if e.stored != 0 {
		return e.readStored(ctx)
	}
	head := session.Execution{Status: StatusQueued}
	if head.Number = e.number(); head.Number != 0 || e.isRunningBeside() {
		head.Status = session.StatusRunning
	}
	e.mu.Lock()
	result, err, isPartial := e.result, e.err, e.isPartial
	if !e.hasEnded {
		result = e.describe(head, e.outputs.outputs())
	}
	e.mu.Unlock()
	if err != nil || !isPartial || result.Number == 0 {
		return result, err
	}
	return e.withStoredOutputs(ctx, result)
}

// Cancel withdraws the execution if it is queued, and interrupts it if it runs, and returns
// once that is stored. It does nothing to one that has ended, and never touches another.
func (e *Execution) Cancel(ctx context.Context) error {
	e.Abandon()
	return e.Stored(ctx)
}

// Abandon is Cancel for a caller that has gone, and so waits for nothing.
func (e *Execution) Abandon() {
	if w := e.unanswered(); w != nil {
		w.Cancel()
	}
}
