package agent

import (
	"context"
	"errors"

	"github.com/cellblock/cellblock/gateway/contexts"
	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels"
)

// A watch is the way to an execution's answer: a kernels.Watch, or a contextWatch.
type watch interface {
	Number() uint64
	Stored(ctx context.Context) error
	Wait(ctx context.Context) (kernels.Result, error)
	Cancel()
}

// A contextWatch follows a run in a context, which is not in the history and ends with the gateway.
type contextWatch struct{ *contexts.Run }

func (contextWatch) Number() uint64               { return 0 }
func (contextWatch) Stored(context.Context) error { return nil }

// Contexts manages the sessions' further kernels.
func (s *Service) Contexts() *contexts.Service { return s.contexts }

// startBeside gives nil, and no error, for a request that is for the session's own kernel.
func (s *Service) startBeside(ctx context.Context, k *kernels.Kernel, r Request) (*Execution, error) {
	cell := contexts.Cell{Context: r.Context, Language: r.Language, Code: r.Code, Timeout: r.Timeout, Env: r.Env, Inputs: r.Inputs, By: r.By}
	switch {
	case cell.IsSurelyMain(k):
		return nil, nil
	case r.Atomic:
		return nil, kernels.Refuse(kernels.ErrInvalid, "only the session's own kernel runs atomic cells; take a checkpoint first, and roll back to it")
	case r.Key != "":
		return nil, kernels.Refuse(kernels.ErrInvalid, "only the session's own kernel takes an idempotency key")
	}
	run, err := s.contexts.Start(ctx, k, cell)
	if errors.Is(err, contexts.ErrMain) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	e := &Execution{service: s, kernel: k, id: run.ID(), context: run.Context(), limit: r.OutputBytes, timeout: r.Timeout, watch: contextWatch{run}, begin: func() {}}
	e.outputs.limit, e.events.limit = e.limit, max(e.limit, minEventBytes)
	run.Follow(e.observe)
	s.register(e)
	go func() {
		e.finish(run.Wait(context.Background()))
		s.retire(e)
	}()
	return e, nil
}

func (e *Execution) isRunningBeside() bool {
	w, isBeside := e.unanswered().(contextWatch)
	return isBeside && w.HasBegun()
}

// Ask is Kernel.Ask for the kernel that ran the execution.
func (e *Execution) Ask(ctx context.Context, op string, arguments any) (*wire.Message, error) {
	if e.context == "" {
		return e.kernel.Ask(ctx, op, arguments)
	}
	return e.service.contexts.Ask(ctx, e.kernel, e.context, op, arguments)
}
