package e2b

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/sandbox/remote"
)

var (
	// errOverflow ends a watch, since the SDKs have no event to say it with.
	errOverflow  = web.Errorf(http.StatusTooManyRequests, "changes came faster than they were read, and some were lost; list the folder, and watch it again")
	errWatchOver = web.Errorf(http.StatusGatewayTimeout, "the watch reached its timeout, which is a day at most")
)

func (f *face) registerWatching() {
	streaming(f, "filesystem.Filesystem/WatchDir", watchFolder)
	polled := newWatchers()
	unary(f, "filesystem.Filesystem/CreateWatcher", polled.create)
	unary(f, "filesystem.Filesystem/GetWatcherEvents", polled.poll)
	unary(f, "filesystem.Filesystem/RemoveWatcher", polled.remove)
}

type watchRequest struct {
	Path         string `json:"path"`
	Recursive    bool   `json:"recursive"`
	IncludeEntry bool   `json:"includeEntry"`
}

func (r watchRequest) begin(ctx context.Context, client *remote.Client) (*remote.Watch, error) {
	return client.Watch(ctx, r.Path, remote.WatchOptions{Recursive: r.Recursive, WithEntries: r.IncludeEntry})
}

func nextEvent(watch *remote.Watch) (object, error) {
	change, err := watch.Next()
	switch {
	case errors.Is(err, remote.ErrWatchCut):
		return nil, gone("the watch has ended, as the sandbox was killed, paused or restarted")
	case err != nil:
		return nil, err
	case change.Type == link.Overflowed:
		return nil, errOverflow
	}
	event := object{"name": string(change.Name), "type": "EVENT_TYPE_" + strings.ToUpper(string(change.Type))}
	if change.Entry != nil {
		event["entry"] = describeEntry(*change.Entry)
	}
	return event, nil
}

func watchFolder(c *call, client *remote.Client, r watchRequest, out *stream) error {
	timeout, err := c.timeout()
	if err != nil {
		return err
	}
	if timeout == 0 || timeout > remote.MaxWatchTime {
		timeout = remote.MaxWatchTime
	}
	ctx, cancel := context.WithTimeoutCause(c.Context(), timeout, errWatchOver)
	defer cancel()
	watch, err := r.begin(ctx, client)
	if err != nil {
		return err
	}
	defer watch.Close()
	defer out.beat(envelope(0, object{"keepalive": object{}}))()
	for message := (object{"start": object{}}); ; {
		if _, err := out.Write(envelope(0, message)); err != nil {
			return gone("the client has stopped reading")
		}
		event, err := nextEvent(watch)
		if err != nil {
			return err
		}
		message = object{"filesystem": event}
	}
}
