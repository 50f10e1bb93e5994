package remote

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/cellblock/cellblock/sandbox/link"
)

func (c *Client) openContext(ctx context.Context, request link.ContextRequest, at link.Cursor) (*stream, link.Response, error) {
	s, response, err := c.open(ctx, link.Request{Op: link.OpContext, Kernel: &c.session, Context: &request, Cursor: at})
	if err != nil && strings.HasPrefix(response.Error, link.ErrUnknownOp.Error()) {
		err = refuse(link.CauseConflict, "%v contexts; restart the session, which keeps its files", link.ErrUnknownOp)
	}
	return s, response, err
}

func oneContext(response link.Response) (link.Context, error) {
	if len(response.Contexts) != 1 {
		return link.Context{}, fmt.Errorf("%w: %d contexts in place of one", link.ErrProtocol, len(response.Contexts))
	}
	return response.Contexts[0], nil
}

// Contexts lists the contexts, oldest first, and the kernelspecs from which more can be made.
func (c *Client) Contexts(ctx context.Context) ([]link.Context, []link.Kernelspec, error) {
	s, response, err := c.openContext(ctx, link.ContextRequest{Action: link.ContextList}, link.Cursor{})
	if err == nil {
		s.close()
	}
	return response.Contexts, response.Kernelspecs, err
}

// ChangeContext adds, restarts or removes a context.
func (c *Client) ChangeContext(ctx context.Context, request link.ContextRequest) (link.Context, error) {
	s, response, err := c.openContext(ctx, request, link.Cursor{})
	if err != nil {
		return link.Context{}, err
	}
	s.close()
	return oneContext(response)
}

// A RunStream is ready to carry the pipe of a run in a context. It must be served or closed.
type RunStream struct {
	// Context is set only when the run is queued.
	Context  link.Context
	stream   *stream
	guestHas uint64
}

// OpenRun queues a run or resumes it, after the frames that pipe has received.
func (c *Client) OpenRun(ctx context.Context, request link.ContextRequest, pipe *link.Pipe) (*RunStream, error) {
	s, response, err := c.openContext(ctx, request, link.Cursor{Received: pipe.Received()})
	if err != nil {
		return nil, err
	}
	s.stop() // the stream outlives the request that opened it
	r := &RunStream{stream: s, guestHas: response.Received}
	if request.Action == link.ContextRun {
		if r.Context, err = oneContext(response); err != nil {
			s.close()
			return nil, err
		}
	}
	return r, nil
}

// Serve carries the pipe until ctx ends, deliver fails or the stream does, which gives ErrCut.
func (r *RunStream) Serve(ctx context.Context, pipe *link.Pipe, deliver func(link.Frame) error) error {
	defer context.AfterFunc(ctx, r.Close)()
	var refusal error
	err := pipe.Run(r.stream.conn, r.guestHas, link.Handlers{Deliver: func(f link.Frame) error {
		refusal = deliver(f)
		return refusal
	}})
	switch {
	case refusal != nil:
		return refusal
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, link.ErrProtocol):
		return err
	}
	return ErrCut
}

// Close leaves the run without a stream.
func (r *RunStream) Close() { r.stream.close() }
