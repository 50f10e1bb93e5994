package guest

import (
	"bytes"
	"net"
	"slices"
	"sync"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/sandbox/guest/userfiles"
	"github.com/cellblock/cellblock/sandbox/link"
)

const maxContexts = 16

// A contextTable is in the guest for the reasons that a commandTable is.
type contextTable struct {
	mu  sync.Mutex
	all []*codeContext // oldest first
	// runs has those that a host may still ask for, which can outlive their context.
	runs map[string]*run
}

func (g *guest) serveContext(stream net.Conn, request link.Request) {
	response, r, err := g.actOnContext(request)
	if r != nil {
		r.serve(stream, request.Cursor, response)
	} else {
		respond(stream, response, err)
	}
}

// actOnContext gives a run if the stream is to carry one.
func (g *guest) actOnContext(request link.Request) (response link.Response, r *run, err error) {
	t, asked, session := &g.contexts, request.Context, request.Kernel
	switch {
	case asked == nil || session == nil:
		return response, nil, userfiles.Refuse(link.CauseInvalid, "the request names no action on a context")
	case asked.Action == link.ContextResume:
		if r = t.findRun(asked.Run); r == nil {
			err = userfiles.Refuse(link.CauseNotFound, "the session has no run %.80q", asked.Run)
		}
		return response, r, err
	}
	if err := g.handover.refusal(); err != nil {
		return response, nil, err
	}
	if asked.Action == link.ContextList {
		found, err := g.searchKernelspecs(*session)
		return link.Response{Contexts: t.list(), Kernelspecs: found}, nil, err
	}
	c, err := t.get(asked, g.reaper)
	if err != nil {
		return response, nil, err
	}
	if c.spec.AsRoot && !asked.MayRoot && asked.Action != link.ContextRemove {
		return response, nil, userfiles.Refuse(link.CauseDenied, "the context is root's, and this session has no sudo")
	}
	switch asked.Action {
	case link.ContextAdd:
	case link.ContextRestart:
		err = c.restart(*session)
	case link.ContextRemove:
		t.remove(func(other *codeContext) bool { return other == c })
	case link.ContextRun:
		r, err = t.queue(c, asked.Run, *session)
	default:
		err = userfiles.Refuse(link.CauseConflict, "this session began under an older Cellblock, which lacks %q", asked.Action)
	}
	return link.Response{Contexts: []link.Context{c.describe()}}, r, err
}

// get finds the context, and adds it if that is asked and has not been done.
func (t *contextTable) get(asked *link.ContextRequest, reaper *reaper) (*codeContext, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, c := range t.all {
		if c.id == asked.ID {
			return c, nil
		}
	}
	if asked.Action != link.ContextAdd || asked.Spec == nil || len(asked.Spec.Argv) == 0 {
		return nil, userfiles.Refuse(link.CauseNotFound, "the session has no context %.80q", asked.ID)
	}
	for slot := 1; slot <= maxContexts; slot++ {
		if !slices.ContainsFunc(t.all, func(c *codeContext) bool { return c.slot == slot }) {
			c := newCodeContext(asked.ID, *asked.Spec, slot, reaper)
			t.all = append(t.all, c)
			return c, nil
		}
	}
	return nil, userfiles.Refuse(link.CauseConflict, "the session has %d contexts, which is the limit; delete one", maxContexts)
}

func (t *contextTable) list() (described []link.Context) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, c := range t.all {
		described = append(described, c.describe())
	}
	return described
}

// remove returns once the kernels have ended, so that their ports are free with their slots.
func (t *contextTable) remove(isGone func(*codeContext) bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, c := range t.all {
		if isGone(c) {
			c.close()
		}
	}
	t.all = slices.DeleteFunc(t.all, isGone)
}

func (t *contextTable) removeAll() { t.remove(func(*codeContext) bool { return true }) }

// ledBy finds the kernel that leads a Unix session, or gives nil.
func (t *contextTable) ledBy(leader int) *contextKernel {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, c := range t.all {
		c.mu.Lock()
		k := c.kernel
		c.mu.Unlock()
		if k != nil && k.pid == leader {
			return k
		}
	}
	return nil
}

func (t *contextTable) findRun(id string) *run {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.runs[id]
}

func (t *contextTable) queue(c *codeContext, id string, session link.KernelSpec) (*run, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if r := t.runs[id]; r != nil {
		return r, nil
	}
	r := newRun(session, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.runs, id)
	})
	if err := c.enqueue(r); err != nil {
		return nil, err
	}
	if t.runs == nil {
		t.runs = map[string]*run{}
	}
	t.runs[id] = r
	return r, nil
}

// shareRenewal lets the contexts in on what the host asks of the session's kernel after a restore:
// to differ from its clones, and perhaps to take new random state.
func (t *contextTable) shareRenewal(request *wire.Message) {
	if request.Type != "cellblock_request" || wire.Text(request.Content, "op") != "renew" {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, c := range t.all {
		c.renewLater(bytes.Equal(wire.Field(request.Content, "reseed"), []byte("true")))
	}
}
