package web

import (
	"fmt"
	"math"
	"net/http"
	"strings"
	"time"

	"github.com/cellblock/cellblock/internal/audit"
	"github.com/cellblock/cellblock/internal/tenants"
	"github.com/cellblock/cellblock/kernels"
)

// A Caller is who a request comes from, and what its token allows.
type Caller = tenants.Grant

// Session finds one of the caller's sessions. Any other, be it another tenant's
// or outside a session token's reach, is answered like one that never existed.
func (router *Router) Session(r *Request, id string) (*kernels.Kernel, error) {
	return router.Kernels.Get(r.scope(id))
}

// scope gives the tenant and the id under which to look for a session.
func (r *Request) scope(given string) (tenant, id string) {
	if id = strings.ToLower(given); r.OnlySession != "" && r.OnlySession != id {
		return "\x00", id // no tenant's name, so the refusal is the usual one to the letter
	}
	return r.Tenant, id
}

// admit decides whether a request may reach a route, which is empty if none matched.
func (router *Router) admit(r *http.Request, route *Route) (Caller, error) {
	caller, err := router.Authenticate(r)
	if err == nil && !isCounted(r) {
		err = router.throttle(caller)
	}
	if err == nil && route.Pattern != "" {
		err = authorize(caller, route)
	}
	if err != nil {
		router.recordRefusal(r, caller, route.Pattern, err)
	}
	return caller, err
}

func authorize(caller Caller, route *Route) error {
	switch {
	case caller.OnlySession != "" && !route.SessionTokens:
		return Errorf(http.StatusForbidden, "a token for a single session can't use this route")
	case caller.IsForTraffic && !route.TrafficTokens:
		return Errorf(http.StatusForbidden, "a token for a session's ports can't use this route")
	case !caller.Scope.Covers(route.Scope):
		return Errorf(http.StatusForbidden, "this route needs a token with the scope %q, and this one has %q", route.Scope, caller.Scope)
	}
	return nil
}

func (router *Router) throttle(caller Caller) error {
	if caller.Scope.Covers(tenants.Monitor) { // the operator must be able to look at a flood
		return nil
	}
	wait, perSecond := router.Throttle.Admit(caller.Tenant, time.Now())
	if wait == 0 {
		return nil
	}
	return statusError{
		status: http.StatusTooManyRequests, retryAfter: int(math.Ceil(wait.Seconds())),
		text: fmt.Sprintf("the tenant %q is over its quota of %g requests a second", caller.Tenant, perSecond),
	}
}

// recordRefusal is bounded, or anyone could crowd real events out of the audit
// log. It names the route by its pattern, since a path or query may hold a token.
func (router *Router) recordRefusal(r *http.Request, caller Caller, pattern string, err error) {
	budget := &router.refusals[0]
	if caller.TokenName == "" || StatusOf(err) == http.StatusTooManyRequests {
		budget = &router.refusals[1] // what is cheap to cause has a budget of its own
	}
	if !budget.limiter.Allow() {
		budget.skipped.Add(1)
		return
	}
	router.Audit.Record(audit.Event{
		Type: audit.Refused, Tenant: caller.Tenant, Token: caller.TokenName, Session: caller.OnlySession, Action: pattern,
		Address: r.RemoteAddr, Outcome: fmt.Sprint(StatusOf(err)), Detail: err.Error(), Count: budget.skipped.Swap(0),
	})
}

// Record adds what a caller did in a session to the audit log. Its outcome is
// "ok" or "failed" unless the event has one.
func (router *Router) Record(r *Request, k *kernels.Kernel, event audit.Event, err error) {
	event.Tenant, event.Token = r.Tenant, r.TokenName
	if k != nil {
		event.Session = k.ID()
	}
	if err != nil {
		event.Outcome, event.Detail = "failed", err.Error()
	} else if event.Outcome == "" {
		event.Outcome = "ok"
	}
	router.Audit.Record(event)
}
