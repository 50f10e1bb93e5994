package harness

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/session"
)

// An Object is JSON that a test writes out or picks apart.
type Object = map[string]any

// httpClient keeps no connections, so that counts of descriptors come to rest.
var httpClient = &http.Client{Timeout: 2 * Patience, Transport: &http.Transport{DisableKeepAlives: true}}

// A Response is a whole HTTP response. Its methods fail the test.
type Response struct {
	Status int
	Header http.Header
	Body   []byte

	t       testing.TB
	request string
}

// Try makes a request with the operator's token, unless headers, given as names
// and values, have an Authorization. body is nil, a string, bytes, a reader, or
// a value to send as JSON.
func (g *Gateway) Try(t testing.TB, method, path string, body any, headers ...string) (Response, error) {
	var reader io.Reader
	switch body := body.(type) {
	case nil:
	case string:
		reader = strings.NewReader(body)
	case []byte:
		reader = bytes.NewReader(body)
	case io.Reader:
		reader = body
	default:
		raw, err := json.Marshal(body)
		if err != nil {
			return Response{}, err
		}
		reader = bytes.NewReader(raw)
	}
	request, err := http.NewRequest(method, g.URL+path, reader)
	if err != nil {
		return Response{}, err
	}
	request.Header = header(headers)
	response, err := httpClient.Do(request)
	if err != nil {
		return Response{}, err
	}
	defer response.Body.Close()
	raw, err := io.ReadAll(response.Body)
	return Response{response.StatusCode, response.Header, raw, t, method + " " + path}, err
}

func header(pairs []string) http.Header {
	h := http.Header{"Authorization": {"token " + Token}}
	for i := 0; i < len(pairs); i += 2 {
		h.Set(pairs[i], pairs[i+1])
	}
	return h
}

// Call is Try for a gateway that must answer.
func (g *Gateway) Call(t testing.TB, method, path string, body any, headers ...string) Response {
	t.Helper()
	response, err := g.Try(t, method, path, body, headers...)
	if err != nil {
		t.Fatalf("%s %s: %v", method, path, err)
	}
	return response
}

// Expect checks the status, and that the body holds each of the given texts.
func (r Response) Expect(status int, texts ...string) Response {
	r.t.Helper()
	if r.Status != status {
		r.t.Fatalf("%s: status %d, want %d: %.2000s", r.request, r.Status, status, r.Body)
	}
	Contains(r.t, r.Text(), texts...)
	return r
}

// Text is the body.
func (r Response) Text() string { return string(r.Body) }

// Into decodes the body.
func (r Response) Into(value any) {
	r.t.Helper()
	if err := json.Unmarshal(r.Body, value); err != nil {
		r.t.Fatalf("%s: %v: %.2000s", r.request, err, r.Body)
	}
}

// Object decodes the body as an object.
func (r Response) Object() (object Object) {
	r.t.Helper()
	r.Into(&object)
	return object
}

// Contains fails the test unless text holds each of the parts.
func Contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is missing from: %.3000s", part, text)
		}
	}
}

// Session creates a session, with a body for POST /v1/sessions or nil, and returns
// its id. It is deleted when the test ends.
func (g *Gateway) Session(t testing.TB, body any) string {
	t.Helper()
	return g.Own(t, g.Call(t, "POST", "/v1/sessions", body).Expect(201).Object()["id"].(string))
}

// Own has a session deleted when the test ends.
func (g *Gateway) Own(t testing.TB, id string) string {
	t.Cleanup(func() { _, _ = g.Try(t, "DELETE", "/v1/sessions/"+id, nil) }) // it may be gone already
	return id
}

// State is a session's state, as /v1 gives it.
func (g *Gateway) State(t testing.TB, id string) string {
	t.Helper()
	return g.Call(t, "GET", "/v1/sessions/"+id, nil).Expect(200).Object()["state"].(string)
}

// History reads a session's first thousand executions.
func (g *Gateway) History(t testing.TB, id string) []session.Execution {
	t.Helper()
	var page struct{ Executions []session.Execution }
	g.Call(t, "GET", "/v1/sessions/"+id+"/history?limit=1000", nil).Expect(200).Into(&page)
	return page.Executions
}

// Variables reads a session's variables.
func (g *Gateway) Variables(t testing.TB, id string) map[string]session.Variable {
	t.Helper()
	var body struct{ Variables []session.Variable }
	g.Call(t, "GET", "/v1/sessions/"+id+"/variables", nil).Expect(200).Into(&body)
	byName := map[string]session.Variable{}
	for _, variable := range body.Variables {
		byName[variable.Name] = variable
	}
	return byName
}
