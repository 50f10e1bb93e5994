package e2b

import (
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/cellblock/cellblock/gateway/web"
)

const (
	// heartbeat keeps proxies, and the SDKs' own HTTP clients, from closing a quiet stream.
	heartbeat = 15 * time.Second
)

// A stream is a response that is sent as it is written. It is safe for concurrent use.
type stream struct {
	mu sync.Mutex
	w  http.ResponseWriter
}

func openStream(w http.ResponseWriter, contentType string) *stream {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Accel-Buffering", "no")
	return &stream{w: w}
}

func (s *stream) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return web.WriteNow(s.w, p)
}

// beat writes filler now and then, until stop has returned.
func (s *stream) beat(filler []byte) (stop func()) {
	var beating sync.WaitGroup
	stopped := make(chan struct{})
	beating.Go(func() {
		for ticks := time.Tick(heartbeat); ; {
			select {
			case <-ticks:
				_, _ = s.Write(filler) // the request's context tells of a client that has left
			case <-stopped:
				return
			}
		}
	})
	return func() { close(stopped); beating.Wait() }
}

// An uploadReader marks a failure to read an upload as the client's, whatever the encoding.
type uploadReader struct{ io.Reader }

func (c uploadReader) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = badUpload(err)
	}
	return n, err
}

func badUpload(err error) error {
	return web.Errorf(http.StatusBadRequest, "the upload is cut short or malformed: %.200v", err)
}
