package api

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"path"
	"time"
	"unicode/utf8"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/gateway/openapi"
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/tenants"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/sandbox/remote"
)

const defaultWatchSeconds = 3600

var errWatchOver = errors.New("the watch reached its timeout")

func (f *face) watchRoutes() []web.Route {
	return []web.Route{{
		Pattern: "GET /v1/sessions/{id}/files/watch", Scope: tenants.Read, SessionTokens: true, Relay: web.ToOwner,
		Handler: f.inSandbox(watchFiles),
		Parameters: parameters{
			openapi.String("path"), openapi.Boolean("recursive"), openapi.Boolean("entries").Described("Describe each file that changes"),
			openapi.Integer("timeout").Described("In seconds: an hour by default, and a day at most"),
		},
		Doc: doc{
			ID: "watchFiles", Summary: "Follow the changes in a folder",
			Description: "The events are start, then create, write, remove, rename, chmod or overflow, and last end or error. " +
				"Each but an error has its type and a path. A change also has a name from the folder down, and may have a File as its entry.",
			Answers: answers{200: openapi.Events()},
		},
	}}
}

func watchFiles(w http.ResponseWriter, c *sandboxCall) error {
	options := remote.WatchOptions{Recursive: c.flag("recursive"), WithEntries: c.flag("entries")}
	seconds := c.number("timeout", defaultWatchSeconds, 1, int64(remote.MaxWatchTime.Seconds()))
	sandbox, err := c.connect()
	if err != nil {
		return err
	}
	ctx, end := context.WithCancelCause(c.Context())
	defer end(nil)
	watch, err := sandbox.Watch(ctx, c.query.Get("path"), options)
	if err != nil {
		return err
	}
	defer watch.Close()
	defer time.AfterFunc(time.Duration(seconds)*time.Second, func() { end(errWatchOver) }).Stop()
	events := openEventStream(w)
	defer events.close()
	send := func(change link.Change) error {
		events.send(string(change.Type), 0, describeChange(watch.Folder, change))
		return events.flush()
	}
	for change := (link.Change{Type: "start"}); err == nil; change, err = watch.Next() {
		if send(change) != nil || c.Method == http.MethodHead {
			return nil
		}
	}
	switch {
	case errors.Is(err, errWatchOver):
		_ = send(link.Change{Type: "end"}) // the client may have left
	case errors.Is(err, remote.ErrWatchCut):
		events.fail(web.Errorf(http.StatusServiceUnavailable, "%v", err))
	default:
		events.fail(sandboxError(err))
	}
	return nil
}

func describeChange(folder link.Entry, change link.Change) client.FileEvent {
	event := client.FileEvent{Type: string(change.Type), Name: string(change.Name), Path: path.Join(string(folder.Path), string(change.Name))}
	if !utf8.ValidString(event.Path) {
		event.EncodedPath = url.QueryEscape(event.Path)
	}
	if change.Entry != nil {
		event.Entry = new(describeFile(*change.Entry))
	}
	return event
}
