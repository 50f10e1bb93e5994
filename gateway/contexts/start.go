package contexts

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/google/uuid"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/kernels/limits"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/sandbox/remote"
)

// What the gateway holds for all the contexts of one session.
const (
	maxPendingRuns  = 256
	maxPendingBytes = 2 * wire.MaxMessageBytes
)

// askTimeout bounds a request that is no cell.
const askTimeout = 2 * time.Minute

// ErrMain is Start's answer for code that belongs in the session's own kernel.
var ErrMain = errors.New("the code is for the session's own kernel")

// A Cell is code to run in a context, or else in a language's default one.
type Cell struct {
	Context, Language string

	Code    string
	Timeout time.Duration
	// Env is set for this execution alone.
	Env map[string]string
	// Inputs answer input() in order.
	Inputs []string
	// By names the caller's token, for the audit log.
	By string
}

// IsSurelyMain tells, without waking the session, that a cell is for its own kernel.
func (c Cell) IsSurelyMain(k *kernels.Kernel) bool {
	if c.Language == "" {
		return c.Context == "" || c.Context == client.MainContext
	}
	return c.Context == "" && canonical(c.Language) == canonical(k.Image().Kernel.Language) && k.Image().HasKernel()
}

func (c Cell) check(k *kernels.Kernel) error {
	if c.Context != "" && c.Language != "" {
		return kernels.Refuse(kernels.ErrInvalid, "code runs in a context or in a language, not both")
	}
	if hit := limits.AdmitCode(new(k.View().Limits), c.Code); hit != nil {
		k.LogLimit(hit.Name, hit.Value)
		return kernels.Refuse(kernels.ErrInvalid, "%s", hit.Text)
	}
	return kernels.CheckEnv(c.Env)
}

func (c Cell) request() *wire.Message {
	m := wire.New(wire.Shell, "execute_request", "cellblock", nil, map[string]any{
		"code": c.Code, "silent": false, "store_history": true, "user_expressions": struct{}{},
		"allow_stdin": len(c.Inputs) > 0, "stop_on_error": false,
	})
	m.Metadata = wire.Edit(nil, map[string]any{"cellblock": struct {
		Describe bool              `json:"describe"`
		Env      map[string]string `json:"env,omitempty"`
	}{true, c.Env}})
	return m
}

// Start queues a cell. The run goes on without ctx, once Follow has been called, as it must be.
func (s *Service) Start(ctx context.Context, k *kernels.Kernel, cell Cell) (*Run, error) {
	if err := cell.check(k); err != nil {
		return nil, err
	}
	return s.start(ctx, k, cell, cell.request())
}

// Ask is Kernel.Ask for a context.
func (s *Service) Ask(ctx context.Context, k *kernels.Kernel, id, op string, arguments any) (*wire.Message, error) {
	request := wire.New(wire.Shell, "cellblock_request", "cellblock", nil, arguments)
	request.Content = wire.Edit(request.Content, map[string]any{"op": op})
	r, err := s.start(ctx, k, Cell{Context: id, Timeout: askTimeout}, request)
	if err != nil {
		return nil, err
	}
	r.Follow(func(*wire.Message) {})
	defer r.Cancel()
	if _, err := r.Wait(ctx); err != nil {
		return nil, err
	}
	if reply := r.account.reply; reply != nil && wire.Text(reply.Content, "status") == "ok" {
		return reply, nil
	}
	return nil, kernels.Refuse(kernels.ErrConflict, "the context's kernel refused %q", op)
}

func (s *Service) start(ctx context.Context, k *kernels.Kernel, cell Cell, request *wire.Message) (_ *Run, err error) {
	if request.Size() > wire.MaxMessageBytes {
		return nil, kernels.Refuse(kernels.ErrInvalid, "the code is over the limit of %d MiB", wire.MaxMessageBytes>>20)
	}
	size := request.Size()
	for _, input := range cell.Inputs {
		size += len(input)
	}
	leave, err := s.admit(k, size)
	if err != nil {
		return nil, err
	}
	v, err := enter(ctx, k)
	if err != nil {
		leave()
		return nil, err
	}
	r := &Run{
		service: s, k: k, id: uuid.NewString(), cell: cell, request: request, pipe: link.NewPipe(0, 0), epoch: k.View().LinkEpoch,
		release: func() { v.release(); leave() }, done: make(chan struct{}),
	}
	if r.stream, err = v.queue(r); err != nil {
		r.release()
		return nil, err
	}
	r.context = r.stream.Context
	if len(cell.Env) > 0 && !r.context.IsOurs {
		r.Cancel()
		r.Follow(func(*wire.Message) {})
		return nil, kernels.Refuse(kernels.ErrInvalid, "the kernel %.40q takes no environment variables for one execution", r.context.Kernelspec)
	}
	return r, nil
}

// queue first takes a language for the name of its default context, which spares most runs a search.
func (v visit) queue(r *Run) (*remote.RunStream, error) {
	open := func(id string) (*remote.RunStream, error) {
		if err := checkID(id); err != nil {
			return nil, err
		}
		stream, err := v.sandbox.OpenRun(v.ctx, link.ContextRequest{Action: link.ContextRun, ID: id, Run: r.id, MayRoot: checkRoot(v.k) == nil}, r.pipe)
		if err == nil {
			stream.Context.ID = id // whatever the guest says
		}
		return stream, err
	}
	stream, err := open(cmp.Or(r.cell.Context, canonical(r.cell.Language)))
	if !isMissing(err) {
		return stream, err
	}
	var spec kernelspec
	if r.cell.Context != "" {
		spec, err = v.defaultNamed(r.cell.Context, err)
	} else if _, specs, surveyErr := v.survey(); surveyErr != nil {
		return nil, surveyErr
	} else if spec, err = specs.choose(r.cell.Language, ""); spec.isMain {
		return nil, ErrMain
	}
	if err == nil {
		err = v.addDefault(spec)
	}
	if err != nil {
		return nil, err
	}
	return open(spec.name)
}

// A load is a session's runs that have not ended.
type load struct{ runs, bytes int }

func (s *Service) admit(k *kernels.Kernel, bytes int) (leave func(), err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.pending[k]
	if now.runs >= maxPendingRuns || now.bytes+bytes > maxPendingBytes {
		return nil, kernels.Refuse(kernels.ErrBusy, "the session's contexts have %d executions and %d bytes of code to run, and no room for more", now.runs, now.bytes)
	}
	s.pending[k] = load{now.runs + 1, now.bytes + bytes}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.pending[k] = (load{s.pending[k].runs - 1, s.pending[k].bytes - bytes}); s.pending[k].runs == 0 {
			delete(s.pending, k)
		}
	}, nil
}
