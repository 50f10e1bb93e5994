package simulation

import (
	"context"
	"slices"
	"time"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/kernels/cells"
)

// A notebook is a session's Jupyter client. It connects again whenever its connection ends.
type notebook struct {
	// These are nil while it is away.
	gateway *gateway
	client  *kernels.Client
	drop    context.CancelFunc

	// sent has its cells by message id.
	sent map[string]*cellModel
	// printed has the lines that it got of each unanswered cell since it last connected.
	printed map[*cellModel][]string
	// heard has the ids of replies, since one that was not confirmed comes again.
	heard map[string]bool
}

func (h *history) runInNotebook(a *actor, s *sessionModel) {
	if s.notebook == nil {
		s.notebook = &notebook{sent: map[string]*cellModel{}, printed: map[*cellModel][]string{}, heard: map[string]bool{}}
		h.spawn("notebook of "+s.name, func(a *actor) { h.keepConnected(a, s) })
	}
	n := s.notebook
	for range 1 + h.random.IntN(2) {
		if a.await(patience, func() bool { return s.mayBeDeleted || (n.client != nil && n.gateway.isServing()) }); s.mayBeDeleted || n.client == nil {
			return
		}
		c := h.randomCell(s, true)
		request := wire.New(wire.Shell, "execute_request", "notebook", nil, map[string]any{"code": c.code, "stop_on_error": h.chance(0.5)})
		n.sent[request.ID], c.submitted = c, time.Now()
		h.logf("%s is sent by the notebook of %s: %s", c.name, s.name, c.code)
		if client := n.client; a.ask(n.gateway, func() error { return client.Send(request) }) != nil {
			c.mayMissReply = true
		}
	}
}

func (h *history) dropNotebook(_ *actor, s *sessionModel) {
	if n := s.notebook; n != nil && n.client != nil {
		h.reach("a notebook that drops its connection")
		n.drop()
	}
}

func (h *history) keepConnected(a *actor, s *sessionModel) {
	for n := s.notebook; !s.mayBeDeleted && !h.faults.areChecked; a.sleep(h.between(10*time.Millisecond, 4*time.Second)) {
		var ctx context.Context
		h.request(a, s, func(g *gateway, k *kernels.Kernel, _ func()) {
			var client *kernels.Client
			if a.ask(g, func() (err error) { client, err = k.Attach("notebook", ""); return err }) == nil {
				h.logf("the notebook of %s connects to %s", s.name, g.node.Name)
				n.gateway, n.client = g, client
				ctx, n.drop = context.WithCancel(h.ctx)
			}
		})
		if n.client == nil {
			continue
		}
		for client := n.client; ; {
			var m *wire.Message
			if a.ask(n.gateway, func() (err error) { m, _, err = client.Next(ctx); return err }) != nil {
				break
			}
			h.receive(n, m)
		}
		h.logf("the notebook of %s is away", s.name)
		n.drop()
		client := n.client
		n.gateway, n.client = nil, nil
		clear(n.printed)
		a.call(client.Detach)
	}
}

func (h *history) receive(n *notebook, m *wire.Message) {
	c := n.sent[m.ParentID]
	switch {
	case c == nil || n.heard[m.ID]:
	case m.Type == "stream" && wire.Text(m.Content, "name") == "stdout" && len(c.replies) == 0:
		n.printed[c] = append(n.printed[c], linesOf(wire.Text(m.Content, "text"))...)
	case m.Type == "execute_reply":
		status := wire.Text(m.Content, "status")
		h.logf("%s has its reply: %s %s", c.name, status, wire.Text(m.Content, "ename"))
		h.reach("a notebook's reply that is " + status)
		n.heard[m.ID], c.replies = true, append(c.replies, status)
		// A session that has no kernel doesn't accept the cell.
		if c.isAccepted = c.isAccepted || wire.Text(m.Content, "ename") != "KernelUnavailable"; c.session.lost.Before(c.submitted) {
			c.seen = append(c.seen, n.printed[c]...)
		}
		if len(c.replies) > 1 {
			h.failf("one answer a cell: %s has the replies %q", c.name, c.replies)
		}
	}
}

// loseMailboxes notes a gateway's end. Once the history has a cell's end, its reply is in that gateway's memory
// alone, and Jupyter's protocol has no receipts. So a notebook may miss it then, and only then.
func (h *history) loseMailboxes(g *gateway) {
	var unanswered []*cellModel
	h.eachKernel(g, func(_ *sessionModel, k *kernels.Kernel) {
		for _, view := range k.Cells() {
			if view.Stage != cells.Storing {
				unanswered = append(unanswered, h.cellOf(view.Code))
			}
		}
	})
	for _, c := range h.cells {
		c.crashes++
		c.mayMissReply = c.mayMissReply || !slices.Contains(unanswered, c)
	}
}
