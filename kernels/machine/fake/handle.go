package fake

import (
	"context"
	"maps"
	"net"
	"slices"

	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/sandbox/link"
)

// A handle is a Sandbox as one gateway's machine.Machine.
type handle struct {
	provider *provider
	sandbox  *Sandbox
	link     *link.Listener
	held     context.Context // ends at Release, or with the gateway
	release  context.CancelFunc
}

func (p *provider) hold(s *Sandbox) *handle {
	h := &handle{provider: p, sandbox: s}
	h.held, h.release = context.WithCancel(p.process.alive)
	h.link = link.Over(h.newStream)
	return h
}

func (h *handle) newStream(ctx context.Context) (net.Conn, error) {
	s := h.sandbox
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case h.held.Err() != nil || !s.IsRunning():
		return nil, link.ErrClosed
	}
	host, guest := newStreams(h.held, h.provider.process, s.id)
	s.streams = append(slices.DeleteFunc(s.streams, func(old *stream) bool { return old.open.Err() != nil }), guest)
	go s.serve(guest)
	return host, nil
}

func (h *handle) ID() string                       { return h.sandbox.id }
func (h *handle) Setup() machine.Setup             { return h.sandbox.setup }
func (h *handle) Link() *link.Listener             { return h.link }
func (h *handle) Done() <-chan struct{}            { return h.sandbox.alive.Done() }
func (h *handle) Err() error                       { return context.Cause(h.sandbox.alive) }
func (h *handle) Notices() []string                { return nil }
func (h *handle) OnTrace(func(machine.TraceEvent)) {}
func (h *handle) Release()                         { h.release() }

func (h *handle) Usage() (machine.Usage, error) {
	h.sandbox.mu.Lock()
	defer h.sandbox.mu.Unlock()
	return machine.Usage{MemoryBytes: 1 << 20, CPU: h.sandbox.cpuUsed()}, h.Err()
}

// do makes a call whose effect needs the machine running, and its lock.
func (h *handle) do(ctx context.Context, op Op, effect func(*Sandbox)) error {
	return h.provider.process.Do(ctx, op, h.ID(), func() error {
		h.sandbox.mu.Lock()
		defer h.sandbox.mu.Unlock()
		if h.Err() == nil {
			effect(h.sandbox)
		}
		return h.Err()
	})
}

func (h *handle) Prepare(ctx context.Context) (hasMore bool, err error) {
	err = h.do(ctx, Prepare, func(s *Sandbox) {
		s.slices = max(0, s.slices-1)
		hasMore = s.slices > 0
	})
	return hasMore, err
}

func (h *handle) Shrink(ctx context.Context) error { return h.do(ctx, Shrink, func(*Sandbox) {}) }

func (h *handle) Save(ctx context.Context, draft machine.Draft) error {
	snapshot := &snapshot{variables: slices.Clone(draft.Variables), description: machine.Snapshot{
		ID: draft.ID, Bytes: SnapshotBytes, Setup: h.Setup(), KernelInfo: draft.KernelInfo, KernelSession: draft.KernelSession,
	}}
	err := h.do(ctx, Save, func(s *Sandbox) { snapshot.contents = s.capture() })
	if err == nil && draft.OnTaken != nil {
		draft.OnTaken()
		err = h.do(ctx, Secure, func(*Sandbox) {})
	}
	if err == nil {
		h.provider.host.add(snapshot)
	}
	return err
}

func (h *handle) Pause(ctx context.Context) error {
	return h.do(ctx, Pause, func(s *Sandbox) { s.setPaused(true) })
}

func (h *handle) Resume() error {
	return h.do(context.Background(), Resume, func(s *Sandbox) { s.setPaused(false) })
}

func (h *handle) HasProcess(ctx context.Context, pid int) (has bool, err error) {
	err = h.do(ctx, FindProcess, func(s *Sandbox) { has = pid == kernelPID && s.hasKernel() })
	return has, err
}

func (h *handle) Destroy() error {
	defer h.release()
	return h.provider.Remove(h.ID())
}

func (h *handle) Freeze(ctx context.Context) (machine.Files, error) {
	files := frozenFiles{handle: h}
	err := h.do(ctx, Freeze, func(s *Sandbox) {
		s.setFrozen(true)
		files.files = maps.Clone(s.files)
	})
	if err != nil {
		if files.files != nil {
			files.Thaw(ctx)
		}
		return nil, err
	}
	return files, nil
}

type frozenFiles struct {
	handle *handle
	files  map[string]string
}

func (f frozenFiles) Commands() []link.Command      { return nil }
func (f frozenFiles) AreFresh(context.Context) bool { return len(f.files) == 0 }

func (f frozenFiles) CopyTo(ctx context.Context, to machine.Machine, _ bool) (machine.Copied, error) {
	err := to.(*handle).do(ctx, CopyFiles, func(s *Sandbox) { s.files = maps.Clone(f.files) })
	if err == nil {
		err = f.handle.Err()
	}
	return machine.Copied{}, err
}

func (f frozenFiles) Thaw(context.Context) {
	_ = f.handle.do(context.Background(), Thaw, func(s *Sandbox) { s.setFrozen(false) }) // it may have ended
}
