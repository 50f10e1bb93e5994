package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/cellblock/cellblock/sandbox/link"
)

// MaxWatchTime bounds a watch, which keeps its session awake so that it misses nothing.
const MaxWatchTime = 24 * time.Hour

// ErrWatchCut ends a watch whose worker or sandbox has gone.
var ErrWatchCut = errors.New("the watch was cut short: the session hibernated, restarted, rolled back or ended")

var changeTypes = []link.ChangeType{link.Created, link.Written, link.Removed, link.Renamed, link.ModeChanged, link.Overflowed}

// WatchOptions say what a watch reports.
type WatchOptions struct {
	Recursive, WithEntries bool
}

// A Watch gives the changes in a folder. It goes on across checkpoints.
type Watch struct {
	Folder link.Entry
	stream *stream
	body   io.Reader
}

// Watch returns once it sees every change, and lasts as long as ctx.
func (c *Client) Watch(ctx context.Context, dir string, o WatchOptions) (*Watch, error) {
	s, reply, err := c.begin(ctx, link.FileRequest{Action: link.FileWatch, Path: link.Path(dir), Recursive: o.Recursive, WithEntries: o.WithEntries})
	if err != nil {
		return nil, err
	}
	s.isPatient = true
	_ = s.conn.SetReadDeadline(time.Time{})
	return &Watch{Folder: reply.Entry, stream: s, body: link.NewBodyReader(s)}, nil
}

// Next waits for a change. Any error is the watch's end.
func (w *Watch) Next() (change link.Change, err error) {
	switch err = link.ReadJSON(w.body, &change); {
	case errors.Is(err, io.EOF):
		if _, err = w.stream.reply(); err == nil {
			err = ErrCut
		}
	case err != nil:
		err = w.stream.explain(err)
	case !slices.Contains(changeTypes, change.Type) || len(change.Name) > 2*maxPathBytes:
		err = fmt.Errorf("%w: an impossible change", link.ErrProtocol)
	}
	if errors.Is(err, ErrCut) {
		err = ErrWatchCut
	}
	return change, err
}

// Close ends the watch.
func (w *Watch) Close() { w.stream.close() }
