// Package agent tests the HTTP API for agents against the real binary.
package agent

import (
	"bytes"
	"encoding/json"
	"encoding/json/jsontext"
	"io"
	"net/http/httptest"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
	"github.com/getkin/kin-openapi/routers/gorillamux"

	"github.com/cellblock/cellblock/e2e/harness"
	"github.com/cellblock/cellblock/gateway/agent"
)

type object = harness.Object

func TestMain(m *testing.M) { harness.Main(m) }

var (
	loadRoutes sync.Once
	routes     routers.Router
)

// A client holds every response against the OpenAPI document that the gateway serves.
type client struct {
	t  *testing.T
	g  *harness.Gateway
	id string
}

func open(t *testing.T) client { return openOn(t, harness.Shared(t)) }

func openOn(t *testing.T, g *harness.Gateway) client {
	loadRoutes.Do(func() {
		document, err := openapi3.NewLoader().LoadFromData(g.Call(t, "GET", "/v1/openapi.json", nil).Expect(200).Body)
		if err == nil {
			routes, err = gorillamux.NewRouter(document)
		}
		if err != nil {
			t.Fatal(err)
		}
	})
	c := client{t: t, g: g}
	c.id = g.Own(t, c.call("POST", "/v1/sessions", nil).Expect(201).Object()["id"].(string))
	return c
}

// call takes a path beneath the session's, unless it begins with /v1.
func (c client) call(method, path string, body any, headers ...string) harness.Response {
	c.t.Helper()
	if !strings.HasPrefix(path, "/v1") {
		path = "/v1/sessions/" + c.id + path
	}
	response, request := c.g.Call(c.t, method, path, body, headers...), httptest.NewRequest(method, path, nil)
	route, parameters, err := routes.FindRoute(request)
	if err != nil {
		c.t.Fatalf("%s %s: %v", method, path, err)
	}
	contentType, _, _ := strings.Cut(response.Header.Get("Content-Type"), ";")
	if strings.HasSuffix(contentType, "json") && !jsontext.Value(response.Body).IsValid() {
		c.t.Errorf("%s %s: a strict parser refuses %.500q", method, path, response.Body)
	}
	if documented := route.Operation.Responses.Status(response.Status); documented != nil && contentType != "" && documented.Value.Content[contentType] == nil {
		c.t.Errorf("%s %s: %s is not documented", method, path, contentType)
	}
	if err := openapi3filter.ValidateResponse(c.t.Context(), &openapi3filter.ResponseValidationInput{
		RequestValidationInput: &openapi3filter.RequestValidationInput{Request: request, PathParams: parameters, Route: route},
		Status:                 response.Status, Header: response.Header, Body: io.NopCloser(bytes.NewReader(response.Body)),
		Options: &openapi3filter.Options{ExcludeResponseBody: contentType != "application/json"},
	}); err != nil {
		c.t.Errorf("%s %s: %.300s", method, path, err)
	}
	return response
}

func (c client) result(method, path string, body any, headers ...string) (r agent.Result) {
	c.t.Helper()
	response := c.call(method, path, body, headers...)
	if response.Status != 202 {
		response.Expect(200)
	}
	response.Into(&r)
	return r
}

// run executes code, with options as names and values.
func (c client) run(code string, options ...any) agent.Result {
	c.t.Helper()
	body := object{"code": code}
	for i := 0; i < len(options); i += 2 {
		body[options[i].(string)] = options[i+1]
	}
	return c.result("POST", "/execute", body)
}

// expect compares values, as a JSON list.
func (c client) expect(want string, values ...any) {
	c.t.Helper()
	if got, _ := json.Marshal(values); string(got) != want {
		c.t.Errorf("got %.1500s, want %s", got, want)
	}
}

func validate(t *testing.T, notebook []byte) {
	t.Helper()
	check := exec.Command("../../.tools/python/bin/python", "-c",
		"import json, sys, warnings, nbformat; warnings.simplefilter('error'); nbformat.validate(json.load(sys.stdin))")
	check.Stdin = bytes.NewReader(notebook)
	if out, err := check.CombinedOutput(); err != nil {
		t.Errorf("nbformat refuses the notebook: %v: %.2000s", err, out)
	}
}
