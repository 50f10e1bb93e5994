// Package e2b is the face for E2B's SDKs: their control API, and the routes that
// they expect of a sandbox. It is the server's own package, with no promise of
// stability.
package e2b

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"golang.org/x/sync/singleflight"

	"github.com/cellblock/cellblock/gateway/agent"
	"github.com/cellblock/cellblock/gateway/ports"
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/audit"
	"github.com/cellblock/cellblock/internal/tenants"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/sandbox/remote"
)

const (
	// envdVersion tells the SDKs what they may send. This one has file metadata and every option of a watch.
	envdVersion = "0.6.4"
	userName    = "user"
	homeDir     = "/home/user"
)

type face struct {
	router   *web.Router
	agents   *agent.Service
	site     ports.Site
	creating singleflight.Group
}

// Register adds the routes.
func Register(router *web.Router, agents *agent.Service, site ports.Site) {
	f := &face{router: router, agents: agents, site: site}
	// The SDKs know a missing session only by writeError's form, so control goes outside InSession.
	inSession := func(handler web.SessionHandler) web.Handler { return f.control(router.InSession(handler)) }
	for _, version := range []string{"", "/v2"} {
		router.Add([]web.Route{
			{Pattern: "POST " + version + "/sandboxes", Scope: tenants.Manage, Relay: web.ToNodeWithRoom, Handler: f.control(f.create)},
			{Pattern: "GET " + version + "/sandboxes", Scope: tenants.Read, Relay: web.Never, Handler: f.control(f.list)},
			{Pattern: "POST " + version + "/sandboxes/{id}/connect", Scope: tenants.Manage, Relay: web.ToOwner, Handler: inSession(f.connect)},
		}...)
	}
	router.Add([]web.Route{
		{Pattern: "GET /sandboxes/{id}", Scope: tenants.Read, Relay: web.ToOwner, Handler: inSession(f.getInfo)},
		{Pattern: "DELETE /sandboxes/{id}", Scope: tenants.Manage, Relay: web.ToOwner, Handler: inSession(kill)},
		{Pattern: "POST /sandboxes/{id}/timeout", Scope: tenants.Manage, Relay: web.ToOwner, Handler: inSession(setTimeout)},
		{Pattern: "POST /sandboxes/{id}/pause", Scope: tenants.Manage, Relay: web.ToOwner, Handler: inSession(pause)},
		{Pattern: "POST /sandboxes/{id}/fork", Scope: tenants.Manage, Relay: web.ToOwner, Handler: inSession(f.fork)},
		{Pattern: "PUT /sandboxes/{id}/network", Scope: tenants.Manage, Relay: web.ToOwner, Handler: inSession(updateNetwork)},
		{Pattern: "GET /sandboxes/{id}/metrics", Scope: tenants.Read, Relay: web.ToOwner, Handler: inSession(getMetrics)},
		{Pattern: "POST /sandboxes/{id}/snapshots", Scope: tenants.Manage, Relay: web.ToOwner, Handler: inSession(createSnapshot)},
		{Pattern: "GET /snapshots", Scope: tenants.Read, Relay: web.Never, Handler: f.control(f.listSnapshots)},
	}...)

	f.inside("GET /health", writeError, checkHealth)
	f.inside("POST /execute", writeCodeError, f.execute)
	f.registerContexts()
	f.inside("GET /files", writeError, download)
	f.inside("POST /files", writeError, upload)

	unary(f, "filesystem.Filesystem/Stat", statFile)
	unary(f, "filesystem.Filesystem/ListDir", listFolder)
	unary(f, "filesystem.Filesystem/MakeDir", makeFolder)
	unary(f, "filesystem.Filesystem/Move", moveFile)
	unary(f, "filesystem.Filesystem/Remove", removeFile)
	f.registerWatching()

	streaming(f, "process.Process/Start", startProcess)
	streaming(f, "process.Process/Connect", connectProcess)
	unary(f, "process.Process/List", listProcesses)
	unary(f, "process.Process/SendInput", sendInput)
	f.inside("POST /process.Process/StreamInput", writeInputError, streamInput)
	unary(f, "process.Process/CloseStdin", closeStdin)
	unary(f, "process.Process/SendSignal", sendSignal)
	unary(f, "process.Process/Update", resizeTerminal)

	f.registerRefusals()
}

// control gives a handler's errors the form of E2B's control API.
func (f *face) control(handler web.Handler) web.Handler {
	return func(w http.ResponseWriter, r *web.Request) error {
		f.answer(w, r, writeError, handler(w, r))
		return nil
	}
}

// inside adds a route that E2B serves from within a sandbox, which a header names.
func (f *face) inside(pattern string, fail errorWriter, handler func(http.ResponseWriter, *call) error) {
	serve := func(w http.ResponseWriter, r *web.Request) error {
		k, err := f.sessionOf(r)
		if err == nil {
			err = handler(w, &call{r, k, f.router})
		}
		f.answer(w, r, fail, err)
		return nil
	}
	isForContexts := strings.Contains(pattern, " /contexts") // the SDKs send no other token with those
	f.router.Add(web.Route{Pattern: pattern, Scope: tenants.Execute, SessionTokens: true, TrafficTokens: isForContexts, Relay: web.ToOwnerByHeader, Handler: serve})
}

func (f *face) sessionOf(r *web.Request) (*kernels.Kernel, error) {
	id := r.Header.Get("E2b-Sandbox-Id")
	if id == "" {
		return nil, web.Errorf(http.StatusBadRequest, "this route is for E2B's SDKs, and needs the header E2b-Sandbox-Id")
	}
	k, err := f.router.Session(r, id)
	switch {
	case errors.Is(err, kernels.ErrNotFound):
		return nil, gone("the sandbox was not found")
	case err != nil:
		return nil, err
	}
	if k.StaysPaused() {
		return nil, errPaused
	}
	return k, nil
}

// checkHealth resumes nothing, so that asking doesn't change the answer.
func checkHealth(w http.ResponseWriter, c *call) error {
	if c.k.View().IsPaused() {
		return errPaused
	}
	return web.NoContent(w, nil)
}

func (f *face) answer(w http.ResponseWriter, r *web.Request, fail errorWriter, err error) {
	if err == nil {
		return
	}
	if statusOf(err) == http.StatusInternalServerError && !errors.Is(err, context.Canceled) {
		f.router.Log.Error("a request failed", "route", r.Pattern, "error", err)
	}
	fail(w, err)
}

// A call is a request to one sandbox.
type call struct {
	*web.Request
	k      *kernels.Kernel
	router *web.Router
}

func (c *call) record(event audit.Event, err error) { c.router.Record(c.Request, c.k, event, err) }

// An errorWriter answers in the form that one part of the SDKs shows to its user.
type errorWriter func(http.ResponseWriter, error)

func writeError(w http.ResponseWriter, err error) {
	status := statusOf(err)
	_ = web.WriteJSON(w, status, map[string]any{"code": status, "message": err.Error()}) // these always encode
}

// gone has the status by which the SDKs know that a sandbox isn't running.
func gone(text string) error { return web.Errorf(http.StatusBadGateway, "%s", text) }

var errPaused = gone("the sandbox is paused; connect to it first")

var statusOfCause = map[link.Cause]int{
	link.CauseNotFound: http.StatusNotFound, link.CauseDenied: http.StatusForbidden, link.CauseExists: http.StatusConflict,
	link.CauseConflict: http.StatusConflict, link.CauseInvalid: http.StatusBadRequest,
	link.CauseNoSpace: http.StatusInsufficientStorage, link.CauseBusy: http.StatusTooManyRequests,
}

func statusOf(err error) int {
	switch status, isKnown := statusOfCause[remote.CauseOf(err)]; {
	case isKnown:
		return status
	case errors.Is(err, link.ErrClosed):
		return http.StatusBadGateway
	case errors.Is(err, remote.ErrCut):
		return http.StatusServiceUnavailable
	case errors.Is(err, remote.ErrSilent):
		return http.StatusGatewayTimeout
	}
	return web.StatusOf(err)
}
