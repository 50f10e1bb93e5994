package mcp

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"sync"
	"time"
)

// credentials are all of a request that the gateway judges its caller by.
type credentials struct {
	header               http.Header
	token, host, address string
}

func credentialsOf(r *http.Request) credentials {
	c := credentials{http.Header{}, r.URL.Query().Get("token"), r.Host, r.RemoteAddr}
	for _, name := range []string{"Authorization", "X-API-Key", "X-Access-Token"} {
		if value := r.Header.Get(name); value != "" {
			c.header.Set(name, value)
		}
	}
	return c
}

// inProcess is a transport that hands each request to a handler, with a caller's
// credentials, and streams the response.
type inProcess struct {
	handler http.Handler
	as      credentials
}

func (t inProcess) RoundTrip(outgoing *http.Request) (*http.Response, error) {
	// The caller's context holds the values of the MCP request, which are not this one's.
	ctx, cancel := context.WithCancel(context.Background())
	r := outgoing.Clone(ctx)
	r.Host, r.RemoteAddr, r.URL.Scheme, r.URL.Host = t.as.host, t.as.address, "", ""
	maps.Copy(r.Header, t.as.header)
	if query := r.URL.Query(); t.as.token != "" {
		query.Set("token", t.as.token)
		r.URL.RawQuery = query.Encode()
	}
	if r.Body == nil {
		r.Body = http.NoBody
	} else if r.ContentLength == 0 {
		r.ContentLength = -1
	}
	r.RequestURI = r.URL.RequestURI()

	content := r.Body
	reader, writer := io.Pipe()
	w := &pipedResponse{header: http.Header{}, body: writer, begun: make(chan *http.Response, 1)}
	stop := context.AfterFunc(outgoing.Context(), func() {
		writer.CloseWithError(outgoing.Context().Err())
		cancel()
	})
	go func() {
		defer func() {
			if failure := recover(); failure != nil { // as a server does; handlers abort this way
				writer.CloseWithError(fmt.Errorf("the request was aborted: %v", failure))
				w.WriteHeader(http.StatusInternalServerError)
			}
			w.WriteHeader(http.StatusOK)
			_, _ = writer.Close(), content.Close()
			stop()
			cancel()
		}()
		t.handler.ServeHTTP(w, r)
	}()
	select {
	case response := <-w.begun:
		response.Request, response.Body = outgoing, pipedBody{reader, cancel}
		return response, nil
	case <-outgoing.Context().Done():
		return nil, outgoing.Context().Err()
	}
}

type pipedResponse struct {
	header http.Header
	body   *io.PipeWriter
	begin  sync.Once
	begun  chan *http.Response
}

func (w *pipedResponse) Header() http.Header { return w.header }

func (w *pipedResponse) WriteHeader(status int) {
	w.begin.Do(func() { w.begun <- &http.Response{StatusCode: status, Header: w.header.Clone(), ContentLength: -1} })
}

func (w *pipedResponse) Write(p []byte) (int, error) {
	w.WriteHeader(http.StatusOK)
	return w.body.Write(p)
}

func (w *pipedResponse) Flush() { w.WriteHeader(http.StatusOK) }

// The other end is this package, which never stalls, so deadlines have nothing to guard.
func (w *pipedResponse) SetReadDeadline(time.Time) error  { return nil }
func (w *pipedResponse) SetWriteDeadline(time.Time) error { return nil }

type pipedBody struct {
	*io.PipeReader
	hangUp context.CancelFunc
}

func (b pipedBody) Close() error {
	b.hangUp()
	return b.PipeReader.Close()
}
