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
	// ID is the execution's id in the history. If empty, one is made.
	ID      string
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
	// Digest and OutputBytes are kept with the cell, for whoever finds it after a restart.
	Digest      []byte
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
	k.followNotebook()
	if closed := k.step(func() {
		if err = k.accept(c); err == nil {
			w = k.watchOf(c)
			w.observe = s.Observe
		}
	}); closed != nil {
		return nil, closed
	}
	return w, err
}

// cellOf needs no lock.
func (k *Kernel) cellOf(s Submission) (*cells.Cell, error) {
	m := wire.New(wire.Shell, "execute_request", "cellblock", nil, map[string]any{
		"code": s.Code, "silent": false, "store_history": true, "user_expressions": struct{}{},
		"allow_stdin": len(s.Inputs) > 0, "stop_on_error": false,
	})
	if m.Size() > wire.MaxMessageBytes {
		return nil, Refuse(ErrInvalid, "the code is over the limit of %d MiB", wire.MaxMessageBytes>>20)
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
	c.Describe, c.Digest, c.OutputBytes = s.Describe, s.Digest, s.OutputBytes
	return c, nil
}
