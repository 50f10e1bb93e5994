package web

import (
	"bufio"
	"cmp"
	"net"
	"net/http"
	"sync"
	"time"
)

// A response notes its status, and can be cut off from another goroutine, so
// that no handler has to watch its token.
type response struct {
	http.ResponseWriter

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
	return w.ResponseWriter.Write(p)
}

func (w *response) Flush() { _ = w.FlushError() }

func (w *response) FlushError() error {
	if !w.begin(http.StatusOK) {
		return net.ErrClosed
	}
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
	w.isFinished = true
	return w.status, w.isCut
}
