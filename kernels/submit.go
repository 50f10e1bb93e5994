package kernels

import (
	"cmp"
	"time"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels/cells"
)

// The MIME types in which a described execution's tables and figures also come.
const (
	TableType  = "application/vnd.cellblock.table+json"
	FigureType = "application/vnd.cellblock.figure+json"
)

// A Submission is code to run for a caller that is no Jupyter client.
type Submission struct {
	// ID is the execution's id in the history. If empty, one is made, or follows from Key.
	ID string
	// Key makes a retry safe: in one session, a key runs once. Submit gives a retry the
	// first execution, and doesn't call its Observe.
	Key     string
	Code    string
	Timeout time.Duration
	// Atomic rolls the session back unless the execution succeeds.
	Atomic bool
	// Describe adds TableType and FigureType to outputs.
	Describe bool
	// Env is set for this execution alone, and is not recorded.
	Env map[string]string
	// Inputs answer input() in order; one call more fails at once.
	Inputs []string
	// By names the caller's token, for the audit log.
	By string
	// OutputBytes is the caller's cap on output. If set, output waits for Watch.Observe.
	OutputBytes int
	// Observe gets each output message. It runs under the session's lock, so it
	// must be quick, and must not call the session.
	Observe func(*wire.Message)
}

// Submit queues code on the same path as a notebook's cells.
func (k *Kernel) Submit(s Submission) (w *Watch, err error) {
	c, err := k.cellOf(s)
	if err != nil {
		return nil, err
	}
	if s.Key != "" {
		if err := k.loadKeys(k.tasks.ctx); err != nil {
			return nil, cmp.Or(k.Err(), err)
		}
	}
	k.followNotebook()
	var first *Watch
	if closed := k.step(func() {
		if s.Key != "" {
			first = k.known(c.ID)
		}
		if first != nil {
			return
		}
		if err = k.accept(c); err == nil {
			w = k.watchOf(c)
			w.observe = s.Observe
			k.awaitObserver(c)
		}
	}); closed != nil {
		return nil, closed
	}
	if first != nil {
		if err = k.checkRetry(s.Key, first, c); err == nil {
			w = first
		}
	}
	return w, err
}

// cellOf needs no lock.
func (k *Kernel) cellOf(s Submission) (*cells.Cell, error) {
	if err := k.checkHasKernel(); err != nil {
		return nil, err
	}
	m := wire.New(wire.Shell, "execute_request", "cellblock", nil, map[string]any{
		"code": s.Code, "silent": false, "store_history": true, "user_expressions": struct{}{},
		"allow_stdin": len(s.Inputs) > 0, "stop_on_error": false,
	})
	if m.Size() > wire.MaxMessageBytes {
		return nil, Refuse(ErrInvalid, "the code is over the limit of %d MiB", wire.MaxMessageBytes>>20)
	}
	if len(s.Key) > maxKeyBytes {
		return nil, Refuse(ErrInvalid, "an idempotency key has at most %d bytes, not %d", maxKeyBytes, len(s.Key))
	}
	if err := checkEnv(s.Env); err != nil {
		return nil, err
	}
	if len(s.Env) > 0 && !k.image.Extension {
		return nil, Refuse(ErrInvalid, "only a Python kernel takes environment variables for one execution")
	}
	m.Metadata = wire.Edit(nil, map[string]any{"cellblock": struct {
		Describe bool              `json:"describe"`
		Env      map[string]string `json:"env,omitempty"`
	}{s.Describe, s.Env}})
	c := cells.New(cmp.Or(s.ID, m.ID), m, s.Code, s.Inputs)
	c.By, c.IsAtomic, c.Timeout = s.By, s.Atomic, s.Timeout
	if c.Describe, c.OutputBytes = s.Describe, s.OutputBytes; s.Key != "" {
		c.ID, c.Digest = k.idOfKey(s.Key), k.digestOf(s)
	}
	return c, nil
}
