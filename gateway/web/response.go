package web

import (
	"bufio"
	"cmp"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/cellblock/cellblock/internal/budget"
)

// A response notes its status, gives each write a deadline, and can be cut off from
// another goroutine. So no handler has to watch its client's pace, or its token.
type response struct {
	http.ResponseWriter
	request *http.Request
	stall   time.Duration
	// hold is nil on a route that needs no token.
	hold          *budget.Hold
	hasUnreadBody bool

	mu         sync.Mutex
	status     int
	hijacked   net.Conn
	isCut      bool
	isFinished bool
}

func (w *response) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// begin reports whether the handler may still write.
func (w *response) begin(status int) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.isCut && status >= http.StatusOK {
		w.status = cmp.Or(w.status, status)
	}
	return !w.isCut
}

func (w *response) WriteHeader(status int) {
	if w.begin(status) {
		w.ResponseWriter.WriteHeader(status)
	}
}

func (w *response) Write(p []byte) (int, error) {
	if !w.begin(http.StatusOK) {
		return 0, net.ErrClosed
	}
	if len(p) > budget.FreeBytes && w.hold != nil {
		return w.hold.Write(w.ResponseWriter, w.SetWriteDeadline, p)
	}
	_ = w.SetWriteDeadline(time.Now().Add(w.stall))
	return w.ResponseWriter.Write(p)
}

// SetWriteDeadline never undoes a cut.
func (w *response) SetWriteDeadline(deadline time.Time) error {
	return w.unlessCut(http.NewResponseController(w.ResponseWriter).SetWriteDeadline, deadline)
}

// SetReadDeadline never undoes a cut.
func (w *response) SetReadDeadline(deadline time.Time) error {
	return w.unlessCut(http.NewResponseController(w.ResponseWriter).SetReadDeadline, deadline)
}

func (w *response) unlessCut(set budget.Deadline, deadline time.Time) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.isCut || w.isFinished { // the connection may serve another request by now
		return net.ErrClosed
	}
	return set(deadline)
}

func (w *response) Flush() { _ = w.FlushError() }

func (w *response) FlushError() error {
	if !w.begin(http.StatusOK) {
		return net.ErrClosed
	}
	_ = w.SetWriteDeadline(time.Now().Add(w.stall))
	return http.NewResponseController(w.ResponseWriter).Flush()
}

func (w *response) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.isCut {
		return nil, nil, net.ErrClosed
	}
	conn, buffered, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err == nil {
		w.hijacked, w.status = conn, http.StatusSwitchingProtocols
	}
	return conn, buffered, err
}

// cut fails every read and write, those under way too.
func (w *response) cut() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.isFinished {
		return
	}
	w.isCut = true
	if w.hijacked != nil {
		_ = w.hijacked.Close()
		return
	}
	control := http.NewResponseController(w.ResponseWriter)
	_ = control.SetReadDeadline(time.Now())
	if w.status != 0 {
		_ = control.SetWriteDeadline(time.Now())
	}
}

// finish gives the status, which is 0 if nothing was written.
func (w *response) finish() (status int, wasCut bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.isFinished = true; !w.isCut && w.hijacked == nil { // for what the server still has to send
		_ = http.NewResponseController(w.ResponseWriter).SetWriteDeadline(time.Now().Add(w.stall))
	}
	return w.status, w.isCut
}
