package web

import (
	"errors"
	"io"
	"net/http"
	"sync/atomic"
	"time"
)

// StallTimeout ends a transfer whose client has stopped, as it holds its session awake.
const StallTimeout = time.Minute

// WriteNow sends a part of a response at once. It bounds this write, and not the
// whole response.
func WriteNow(w http.ResponseWriter, p []byte) (int, error) {
	control := http.NewResponseController(w)
	_ = control.SetWriteDeadline(time.Now().Add(StallTimeout))
	defer func() { _ = control.SetWriteDeadline(time.Time{}) }()
	n, err := w.Write(p)
	if err == nil {
		err = control.Flush()
	}
	return n, err
}

// CountedWriter writes with WriteNow, and adds what it sends to a count.
func CountedWriter(w http.ResponseWriter, sent *atomic.Int64) http.ResponseWriter {
	return countedWriter{w, sent}
}

type countedWriter struct {
	http.ResponseWriter
	sent *atomic.Int64
}

func (w countedWriter) Write(p []byte) (int, error) {
	n, err := WriteNow(w.ResponseWriter, p)
	w.sent.Add(int64(n))
	return n, err
}

// TimedBody bounds each read of a request's body, and not the whole upload.
func TimedBody(w http.ResponseWriter, body io.Reader) io.Reader {
	return timedBody{body, http.NewResponseController(w)}
}

type timedBody struct {
	body    io.Reader
	control *http.ResponseController
}

func (b timedBody) Read(p []byte) (int, error) {
	_ = b.control.SetReadDeadline(time.Now().Add(StallTimeout))
	n, err := b.body.Read(p)
	if errors.Is(err, io.EOF) {
		_ = b.control.SetReadDeadline(time.Time{})
	}
	return n, err
}
