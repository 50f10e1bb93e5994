package e2b

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"net/http"
	"sync"
	"time"

	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/sandbox/remote"
)

const (
	maxWatchers = 16 // of one session
	// maxUnpolledBytes of a watcher's events can wait.
	maxUnpolledBytes = 1 << 20
	// pollPatience ends a watcher that was forgotten, and would keep its session awake.
	pollPatience = 30 * time.Minute
)

// watchers are the watches that a client polls. They are in the memory of the session's node alone.
type watchers struct {
	mu        sync.Mutex // also guards each watcher
	bySession map[*kernels.Kernel]map[string]*watcher
}

func newWatchers() *watchers {
	return &watchers{bySession: map[*kernels.Kernel]map[string]*watcher{}}
}

type watcher struct {
	stop   context.CancelFunc
	expiry *time.Timer
	events []json.RawMessage
	bytes  int
	err    error // why it has ended
}

type watcherRequest struct {
	ID string `json:"watcherId"`
}

func (all *watchers) create(c *call, client *remote.Client, r watchRequest) (object, error) {
	_, release, err := c.k.Remote(c.Context()) // the call's own hold ends with the call
	if err != nil {
		return nil, err
	}
	session, id := c.k, rand.Text()
	ctx, stop := context.WithTimeoutCause(context.Background(), remote.MaxWatchTime, errWatchOver)
	context.AfterFunc(ctx, release)
	w := &watcher{stop: stop}
	if err := all.add(session, id, w); err != nil {
		stop()
		return nil, err
	}
	defer context.AfterFunc(c.Context(), stop)()
	watch, err := r.begin(ctx, client)
	if err != nil {
		all.forget(session, id)
		return nil, err
	}
	go func() {
		defer stop()
		defer watch.Close()
		for isLive := true; isLive; {
			event, err := nextEvent(watch)
			isLive = all.keep(w, event, err)
		}
	}()
	return object{"watcherId": id}, nil
}

func (all *watchers) add(session *kernels.Kernel, id string, w *watcher) error {
	all.mu.Lock()
	defer all.mu.Unlock()
	own := all.bySession[session]
	for other, ended := range own {
		if len(own) == maxWatchers && ended.err != nil {
			ended.expiry.Stop()
			delete(own, other)
		}
	}
	if len(own) == maxWatchers {
		return web.Errorf(http.StatusTooManyRequests, "a sandbox has at most %d watchers; stop one", maxWatchers)
	} else if own == nil {
		own = map[string]*watcher{}
		all.bySession[session] = own
		session.AfterClose(func() { all.forgetSession(session) })
	}
	own[id], w.expiry = w, time.AfterFunc(pollPatience, func() { all.forget(session, id) })
	return nil
}

// keep stores what a watch gave, and reports whether it goes on.
func (all *watchers) keep(w *watcher, event object, err error) bool {
	encoded, _ := json.Marshal(event) // it has only plain values
	all.mu.Lock()
	defer all.mu.Unlock()
	if w.bytes += len(encoded); err == nil && w.bytes > maxUnpolledBytes {
		err = errOverflow
	}
	if w.err = err; err == nil {
		w.events = append(w.events, encoded)
	}
	return err == nil
}

func (all *watchers) forget(session *kernels.Kernel, id string) (wasKnown bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	w, wasKnown := all.bySession[session][id]
	if wasKnown {
		w.stop()
		w.expiry.Stop()
		delete(all.bySession[session], id)
	}
	return wasKnown
}

func (all *watchers) forgetSession(session *kernels.Kernel) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, w := range all.bySession[session] {
		w.stop()
		w.expiry.Stop()
	}
	delete(all.bySession, session)
}

// poll gives the events since the last call, and after the last of them, why the watch ended.
func (all *watchers) poll(c *call, _ *remote.Client, r watcherRequest) (object, error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	w, isKnown := all.bySession[c.k][r.ID]
	if !isKnown {
		return nil, noWatcher(r.ID)
	} else if w.err != nil && len(w.events) == 0 {
		return nil, w.err
	}
	events := append([]json.RawMessage{}, w.events...)
	w.events, w.bytes = nil, 0
	w.expiry.Reset(pollPatience)
	return object{"events": events}, nil
}

func (all *watchers) remove(c *call, _ *remote.Client, r watcherRequest) (object, error) {
	if !all.forget(c.k, r.ID) {
		return nil, noWatcher(r.ID)
	}
	return object{}, nil
}

func noWatcher(id string) error {
	return web.Errorf(http.StatusNotFound, "the sandbox has no watcher %.40q; one ends if it isn't polled for %.0f minutes, or its gateway restarts", id, pollPatience.Minutes())
}
