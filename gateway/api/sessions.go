package api

import (
	"cmp"
	"net/http"
	"time"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/apibody"
	"github.com/cellblock/cellblock/internal/policy"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/session"
)

// maxSeconds keeps a duration from overflowing.
const maxSeconds = 100 * 365 * 24 * 3600

// A sessionModel has the fields that the Go client lacks, and those that are sent even when zero.
type sessionModel struct {
	client.SessionInfo
	Profile   string         `json:"profile"`
	Limits    session.Limits `json:"limits"`
	Recording string         `json:"recording,omitempty"`
	// LastSaved is where a crash would take the session back to.
	LastSaved *savedModel `json:"last_saved,omitempty"`
}

type savedModel struct {
	Created   time.Time `json:"created"`
	Execution uint64    `json:"execution"`
}

func describeSession(view kernels.View) sessionModel {
	model := sessionModel{Profile: view.Profile, Limits: view.Limits, Recording: view.Recording, SessionInfo: client.SessionInfo{
		ID: view.ID, Image: view.KernelName, ImageID: view.Image, Language: view.Language, State: client.State(view.State), Reason: view.Dead,
		Labels: view.Labels, Usage: client.Usage{MemoryBytes: view.Usage.MemoryBytes + view.Usage.LayerBytes, CPUSeconds: view.CPU.Seconds()},
		Network: client.Network(view.Network), Workspace: view.Workspace, DataSets: view.DataSets, Sudo: view.Sudo,
		KeepAwake: view.KeepAwake, Parent: (*client.Origin)(view.Parent), Executions: view.Timeline.Last, Queued: view.Queued, Connections: view.Connections,
		Traffic: client.Traffic(view.Traffic.WithoutValues()), Paused: view.IsPaused(), Pause: describePause(view.Pause),
		Created: view.Created, LastActivity: view.LastActivity, Expires: view.Expires, Tuning: (*client.Tuning)(view.Tuning),
	}}
	if model.Notice = view.Notice; view.Fence() > 0 {
		model.Node = view.Node
	}
	if model.Labels == nil {
		model.Labels = map[string]string{}
	}
	if point := view.LastSaved(); point != nil {
		model.LastSaved = &savedModel{point.Created, point.Timeline.Last}
	}
	return model
}

// writeSession answers with the session as it is now, unless err is set.
func writeSession(w http.ResponseWriter, k *kernels.Kernel, err error) error {
	if err != nil {
		return err
	}
	return web.WriteJSON(w, http.StatusOK, describeSession(k.View()))
}

func duration(field string, seconds float64) (time.Duration, error) {
	if seconds < 0 || seconds > maxSeconds {
		return 0, web.Errorf(http.StatusBadRequest, "%s must be from 0 to %d seconds, not %v", field, maxSeconds, seconds)
	}
	return time.Duration(seconds * float64(time.Second)), nil
}

// optionalLifetime gives nil for a request that has none.
func optionalLifetime(body apibody.Lifetime) (*time.Duration, error) {
	if body.LifetimeSeconds == nil {
		return nil, nil
	}
	lifetime, err := duration("lifetime", *body.LifetimeSeconds)
	return &lifetime, err
}

func (f *face) createSession(w http.ResponseWriter, r *web.Request) error {
	var body struct {
		client.CreateOptions
		Limits session.Limits `json:"limits"` // these may be given with units
		apibody.Lifetime
	}
	if err := web.ReadJSON(w, r, &body); err != nil {
		return err
	}
	lifetime, err := duration("lifetime", *cmp.Or(body.LifetimeSeconds, new(0.0)))
	plan, planErr := pausePlan(body.Pause)
	if err = cmp.Or(err, planErr); err != nil {
		return err
	}
	k, err := f.kernels.Create(r.Context(), kernels.Options{
		Tenant: r.Tenant, By: r.TokenName, Name: body.Image, Profile: body.Profile, Env: body.Env, Dir: body.Dir, Labels: body.Labels,
		Limits: body.Limits, Network: (*policy.Network)(body.Network), Record: body.Record, Replay: body.Replay,
		Pause: *cmp.Or(plan, &session.PausePlan{}), Traffic: (*policy.Traffic)(body.Traffic),
		Workspace: body.Workspace, DataSets: body.DataSets, Lifetime: lifetime, KeepAwake: body.KeepAwake, Sudo: body.Sudo,
	})
	if err != nil {
		return err
	}
	w.Header().Set("Location", f.baseURL+"/v1/sessions/"+k.ID())
	return web.WriteJSON(w, http.StatusCreated, describeSession(k.View()))
}

func getSession(w http.ResponseWriter, _ *web.Request, k *kernels.Kernel) error {
	return writeSession(w, k, nil)
}

func changeSession(w http.ResponseWriter, r *web.Request, k *kernels.Kernel) error {
	var body struct {
		client.Changes
		Limits *session.Limits `json:"limits"`
		apibody.Lifetime
	}
	if err := web.ReadJSON(w, r, &body); err != nil {
		return err
	}
	lifetime, err := optionalLifetime(body.Lifetime)
	plan, planErr := pausePlan(body.Pause)
	if err = cmp.Or(err, planErr); err != nil {
		return err
	}
	return writeSession(w, k, k.Update(kernels.Settings{
		Labels: body.Labels, KeepAwake: body.KeepAwake, Lifetime: lifetime, Pause: plan, Limits: body.Limits, Network: (*policy.Network)(body.Network),
	}))
}

func deleteSession(w http.ResponseWriter, _ *web.Request, k *kernels.Kernel) error {
	return web.NoContent(w, k.Delete())
}

func interruptSession(w http.ResponseWriter, _ *web.Request, k *kernels.Kernel) error {
	return web.NoContent(w, k.Interrupt())
}

func restartSession(w http.ResponseWriter, r *web.Request, k *kernels.Kernel) error {
	return writeSession(w, k, k.Restart(r.Context()))
}

func resetSession(w http.ResponseWriter, r *web.Request, k *kernels.Kernel) error {
	return writeSession(w, k, k.Reset(r.Context()))
}
