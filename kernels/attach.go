package kernels

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels/limits"
	"github.com/cellblock/cellblock/kernels/mailbox"
	"github.com/cellblock/cellblock/session"
	"github.com/cellblock/cellblock/session/widgets"
)

// A notebook shows output, and a box for input(), only in a cell that it has
// started itself. So a page that was opened later runs attachMagic, which never
// reaches the kernel, and whose cell stands in for the running or the last one.

const (
	attachMagic = "%attach"
	// Each of the two showings must fit a mailbox with room to spare.
	maxShownBytes   = 8 << 20
	historyPatience = 30 * time.Second
)

// An attachment is a running cell, and the request that stands in for it.
type attachment struct {
	cellID  string
	number  uint64
	request *wire.Message
}

// attach is called without the lock.
func (c *Client) attach(request *wire.Message) {
	k := c.k
	c.letGo("Another cell follows it now.")
	a := &attachment{request: request}
	if k.step(func() {
		c.box.Put(k.status("busy", request))
		if a.number = k.record.Timeline.Last; k.cells.Main() != nil {
			a.number, a.cellID = k.cells.Main().Number, k.cells.Main().MessageID
		}
		k.commit() // so that the history has all the output so far
	}) != nil {
		return
	}
	isFollowing := false
	if a.cellID != "" {
		c.show(a)
		_ = k.step(func() { isFollowing = c.follow(a) })
	}
	if !isFollowing {
		c.conclude(a)
	}
}

// follow reports whether the cell is still running.
func (c *Client) follow(a *attachment) bool {
	k, e := c.k, c.k.cells.ByMessage(a.cellID)
	if e == nil {
		return false
	}
	c.attached.Store(a)
	if k.record.Prompt != nil {
		c.box.Put(k.invent(wire.Stdin, "input_request", a.request, map[string]any{"prompt": *k.record.Prompt, "password": k.record.AwaitsPassword}))
	}
	// Later questions go to the sender, so this client replaces one that has left.
	if !e.IsSubmission() && !k.clients.Find(e.Client).IsPresent() {
		k.cells.Readdress(e, c.box.Key())
		k.commit()
	}
	return true
}

// echo repeats a message of the followed cell for the one that stands in. It is
// called without the lock.
func (c *Client) echo(m *wire.Message) {
	switch a := c.attached.Load(); {
	case a == nil || m.ParentID != a.cellID:
	case m.IsOutput() || m.Type == "input_request":
		again := *m
		again.Parent, again.ParentID = a.request.Header, a.request.ID
		c.box.Put(&again)
	case m.Type == "status" && wire.Text(m.Content, "execution_state") == "idle" && c.attached.CompareAndSwap(a, nil):
		c.conclude(a)
	}
}

// conclude shows the output from the history, which has what came while the
// client was attaching too. It is called without the lock.
func (c *Client) conclude(a *attachment) {
	count := c.show(a)
	_ = c.k.step(func() { c.endAttachment(a, count) })
}

// letGo stops following. It is called without the lock.
func (c *Client) letGo(why string) {
	_ = c.k.step(func() { c.letGoLocked(why) })
}

func (c *Client) letGoLocked(why string) {
	if a := c.attached.Swap(nil); a != nil {
		c.box.Put(wire.Notice(c.k.sandbox.kernelSession, a.request.Header, why))
		c.endAttachment(a, nil)
	}
}

func (c *Client) endAttachment(a *attachment, count *int) {
	k := c.k
	c.box.Put(k.invent(wire.Shell, "execute_reply", a.request, map[string]any{"status": "ok", "execution_count": count, "payload": []string{}, "user_expressions": struct{}{}}))
	c.box.Put(k.status("idle", a.request))
	k.restoreBusy(c.box)
}

// show replaces the standing-in cell's output by the recorded one, and returns
// its execution count. It is called without the lock.
func (c *Client) show(a *attachment) *int {
	ctx, cancel := context.WithTimeout(c.k.tasks.ctx, historyPatience)
	defer cancel()
	recorded, err := c.k.m.cfg.Book.Execution(ctx, c.k.View().Record, a.number)
	var kernelSession string
	_ = c.k.step(func() { kernelSession = c.k.sandbox.kernelSession })
	notice := func(text string) *wire.Message { return wire.Notice(kernelSession, a.request.Header, text) }
	if a.number == 0 {
		c.box.Put(notice("No cell has run in this session yet."))
		return nil
	} else if err != nil {
		c.box.Put(notice("The cell's output could not be read from the history: " + err.Error()))
		return nil
	}
	var newestFirst []*wire.Message
	size := 0
	for _, output := range slices.Backward(widgets.Unfold(recorded.Outputs)) { // a live widget may lack what it captured
		if output.Aside {
			continue
		}
		m := limits.WithoutExtras(wire.New(wire.IOPub, output.Type, kernelSession, a.request, contentOf(output)))
		if size += m.Size() + mailbox.MessageOverhead; size > maxShownBytes || len(output.Text) > maxShownBytes/4 {
			if output.Type == "stream" && len(output.Text) > maxShownBytes/4 {
				newestFirst = append(newestFirst, m)
			}
			newestFirst = append(newestFirst, notice(fmt.Sprintf("Earlier output is left out here. It is in the session's history, as execution %d.", a.number)))
			break
		}
		newestFirst = append(newestFirst, m)
	}
	c.box.Put(wire.New(wire.IOPub, "clear_output", kernelSession, a.request, map[string]bool{"wait": false}))
	for _, m := range slices.Backward(newestFirst) {
		c.box.Put(m)
	}
	return recorded.ExecutionCount
}

// contentOf is the content of a message that would give the output, or the end
// of it if it is a long stream.
func contentOf(o session.Output) map[string]any {
	switch o.Type {
	case "stream":
		return map[string]any{"name": o.Name, "text": o.Text[max(0, len(o.Text)-maxShownBytes/4):]}
	case "error":
		return map[string]any{"ename": o.ErrorName, "evalue": o.ErrorValue, "traceback": append([]string{}, o.Traceback...)}
	}
	content := map[string]any{"data": o.Data, "metadata": o.Metadata}
	if len(o.Data) == 0 {
		content["data"] = struct{}{}
	}
	if len(o.Metadata) == 0 {
		content["metadata"] = json.RawMessage("{}")
	}
	if o.Type == "execute_result" {
		content["execution_count"] = o.ExecutionCount
	}
	if o.DisplayID != "" {
		content["transient"] = map[string]string{"display_id": o.DisplayID}
	}
	return content
}
