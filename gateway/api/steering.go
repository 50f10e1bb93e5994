package api

import (
	"context"
	"net/http"
	"time"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/gateway/openapi"
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/apibody"
	"github.com/cellblock/cellblock/internal/policy"
	"github.com/cellblock/cellblock/internal/tenants"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/session"
)

// steeringRoutes govern and watch a session from outside its sandbox.
func (f *face) steeringRoutes() []web.Route {
	inSession, described := f.router.InSession, answers{200: openapi.JSON("Session")}
	return []web.Route{
		{
			Pattern: "POST /v1/sessions/{id}/pause", Scope: tenants.Manage, Relay: web.ToOwner,
			Handler: inSession(withPauseOptions((*kernels.Kernel).Pause)),
			Doc: doc{
				ID: "pauseSession", Summary: "Put a session to sleep at once, even in a cell, and stop its lifetime's clock",
				Body: openapi.JSON("PauseOptions"), BodyIsOptional: true, Answers: described,
			},
		},
		{
			Pattern: "POST /v1/sessions/{id}/resume", Scope: tenants.Execute, SessionTokens: true, Relay: web.ToOwner,
			Handler: inSession(withPauseOptions((*kernels.Kernel).Resume)),
			Doc:     doc{ID: "resumeSession", Summary: "Wake a session", Body: openapi.JSON("PauseOptions"), BodyIsOptional: true, Answers: described},
		},
		{
			Pattern: "PUT /v1/sessions/{id}/traffic", Scope: tenants.Manage, Relay: web.ToOwner,
			Handler: inSession(setTraffic),
			Doc:     doc{ID: "setTraffic", Summary: "Replace the caller's own rules within a session's network", Body: openapi.JSON("Traffic"), Answers: described},
		},
		{
			Pattern: "GET /v1/sessions/{id}/usage", Scope: tenants.Read, SessionTokens: true, Relay: web.ToOwner,
			Handler: inSession(listReadings),
			Doc: doc{
				ID: "listReadings", Summary: "List a session's use of CPU, memory and disk in its last hour awake",
				Answers: answers{200: openapi.List("readings", "Reading")},
			},
		},
	}
}

func withPauseOptions(act func(k *kernels.Kernel, ctx context.Context, dropsMemory bool) error) web.SessionHandler {
	return func(w http.ResponseWriter, r *web.Request, k *kernels.Kernel) error {
		var body apibody.Pause
		if err := web.ReadJSON(w, r, &body); err != nil {
			return err
		}
		return writeSession(w, k, act(k, r.Context(), body.DropMemory))
	}
}

// pausePlan gives nil for a request that has none.
func pausePlan(body *client.PausePlan) (*session.PausePlan, error) {
	if body == nil {
		return nil, nil
	}
	after, err := duration("pause.after", body.AfterSeconds)
	return &session.PausePlan{After: after, DropsMemory: body.DropMemory, AutoResume: body.AutoResume}, err
}

func describePause(pause session.Pause) *client.PlannedPause {
	if pause.PausePlan == (session.PausePlan{}) {
		return nil
	}
	return &client.PlannedPause{At: pause.At, PausePlan: client.PausePlan{AfterSeconds: pause.After.Seconds(), DropMemory: pause.DropsMemory, AutoResume: pause.AutoResume}}
}

func setTraffic(w http.ResponseWriter, r *web.Request, k *kernels.Kernel) error {
	var body policy.Traffic
	if err := web.ReadJSON(w, r, &body); err != nil {
		return err
	}
	return writeSession(w, k, k.SetTraffic(r.Context(), body))
}

func listReadings(w http.ResponseWriter, _ *web.Request, k *kernels.Kernel) error {
	models := []client.Reading{}
	for _, reading := range k.Readings(time.Time{}, time.Time{}) {
		models = append(models, client.Reading{Time: reading.Time, CPUs: reading.Cores, MemoryBytes: reading.MemoryBytes, DiskBytes: reading.FileBytes})
	}
	return web.WriteJSON(w, http.StatusOK, map[string]any{"readings": models})
}
