package api

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/cellblock/cellblock/gateway/web"
)

// heartbeatInterval keeps proxies from closing a quiet stream.
const heartbeatInterval = 15 * time.Second

// An eventStream is a response of server-sent events. After a failed write it
// sends nothing more.
type eventStream struct {
	mu        sync.Mutex
	w         http.ResponseWriter
	control   *http.ResponseController
	heartbeat *time.Timer
	err       error
}

func wantsEvents(r *web.Request) bool {
	return strings.Contains(r.Header.Get("Accept"), "text/event-stream")
}

func lastEventID(r *web.Request) (uint64, error) {
	text := r.Header.Get("Last-Event-ID")
	if text == "" {
		return 0, nil
	}
	id, err := strconv.ParseUint(text, 10, 62)
	if err != nil {
		return 0, web.Errorf(http.StatusBadRequest, "Last-Event-ID must be the id of an event, a whole number, not %.40q", text)
	}
	return id, nil
}

func openEventStream(w http.ResponseWriter) *eventStream {
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Accel-Buffering", "no") // for nginx
	s := &eventStream{w: w, control: http.NewResponseController(w)}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.heartbeat = time.AfterFunc(heartbeatInterval, func() {
		s.write([]byte(":\n\n"))
		_ = s.flush() // the handler learns of it at its own next flush
	})
	return s
}

// send writes an event, with an id unless that is 0.
func (s *eventStream) send(name string, id uint64, data any) {
	var opening []byte
	if id != 0 {
		opening = fmt.Appendf(opening, "id: %d\n", id)
	}
	if err := web.EncodeJSON(data, func(line []byte) error {
		s.write(fmt.Appendf(opening, "event: %s\ndata: ", name), line, []byte("\n"))
		return nil
	}); err != nil {
		s.fail(err)
	}
}

func (s *eventStream) fail(err error) { s.send("error", 0, lateFailure(err)) }

// lateFailure is what would have been the error response, had no status been sent yet.
func lateFailure(err error) map[string]any {
	body := web.DescribeError(err)
	body["status"] = web.StatusOf(err)
	return body
}

func (s *eventStream) write(pieces ...[]byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, piece := range pieces {
		if s.err == nil {
			_, s.err = s.w.Write(piece)
		}
	}
}

func (s *eventStream) flush() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil {
		s.err = s.control.Flush()
		s.heartbeat.Reset(heartbeatInterval)
	}
	return s.err
}

func (s *eventStream) close() {
	_ = s.flush() // a client that has left can't be told
	s.mu.Lock()
	defer s.mu.Unlock()
	s.heartbeat.Stop()
	s.err = http.ErrAbortHandler
}
