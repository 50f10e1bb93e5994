package web

import (
	"errors"
	"io"
	"net/http"
	"sync/atomic"
	"time"
)

// WriteNow sends a part of a response at once.
func WriteNow(w http.ResponseWriter, p []byte) (int, error) {
	n, err := w.Write(p)
	if err == nil {
		err = http.NewResponseController(w).Flush()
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
	return timedBody{body, w.(*response)}
}

type timedBody struct {
	body io.Reader
	w    *response
}

func (b timedBody) Read(p []byte) (int, error) {
	_ = b.w.SetReadDeadline(time.Now().Add(b.w.stall))
	n, err := b.body.Read(p)
	if errors.Is(err, io.EOF) {
		_ = b.w.SetReadDeadline(time.Time{})
	}
	return n, err
}
