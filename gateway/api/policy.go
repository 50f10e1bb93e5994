package api

import (
	"cmp"
	"net/http"
	"time"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/policy"
	"github.com/cellblock/cellblock/internal/tenants"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/session"
)

const (
	defaultTokenLifetime = 15 * time.Minute
	maxTokenLifetime     = 24 * time.Hour
)

// freshBody is what a session that lasts for one request can be asked for.
type freshBody struct {
	client.OnceOptions
	Limits session.Limits `json:"limits"` // these may be given with units
}

func (body freshBody) options(r *web.Request) kernels.Options {
	return kernels.Options{
		Tenant: r.Tenant, By: r.TokenName, Name: body.Image, Env: body.Env, Limits: body.Limits, Sudo: body.Sudo,
		Profile: body.Profile, Network: (*policy.Network)(body.Network), Replay: body.Replay, Workspace: body.Workspace, DataSets: body.DataSets,
	}
}

// A profileModel has the fields that the Go client lacks, and limits that are sent even when zero.
type profileModel struct {
	client.Profile
	Limits    session.Limits   `json:"limits"`
	Isolation policy.Isolation `json:"isolation"`
	DataSets  []string         `json:"data_sets"`
	// CredentialHosts says nothing of where the secrets are kept.
	CredentialHosts []string `json:"credential_hosts"`
}

func (f *face) listProfiles(w http.ResponseWriter, r *web.Request) error {
	var models []profileModel
	for i, name := range f.kernels.Profiles(r.Tenant) {
		_, profile, err := f.kernels.Profile(r.Tenant, name)
		if err != nil {
			return err
		}
		model := profileModel{
			Profile: client.Profile{Name: name, Default: i == 0, Network: client.Network(profile.Network), UndoSteps: profile.UndoSteps, Root: profile.AllowsRoot()},
			Limits:  profile.Limits, Isolation: profile.Isolation, DataSets: append([]string{}, profile.DataSets...), CredentialHosts: []string{},
		}
		for _, credential := range profile.Credentials {
			model.CredentialHosts = append(model.CredentialHosts, credential.Host)
		}
		models = append(models, model)
	}
	return web.WriteJSON(w, http.StatusOK, map[string]any{"profiles": models})
}

func (f *face) createToken(w http.ResponseWriter, r *web.Request, k *kernels.Kernel) error {
	body := struct {
		Lifetime float64       `json:"lifetime"`
		Scope    tenants.Scope `json:"scope"`
	}{Lifetime: defaultTokenLifetime.Seconds()}
	if err := web.ReadJSON(w, r, &body); err != nil {
		return err
	}
	scope := cmp.Or(body.Scope, r.Scope.InASession())
	switch {
	case body.Lifetime < 0.001 || body.Lifetime > maxTokenLifetime.Seconds():
		return web.Errorf(http.StatusBadRequest, "lifetime must be from 0.001 to %.0f seconds, not %v", maxTokenLifetime.Seconds(), body.Lifetime)
	case scope != tenants.Read && scope != tenants.Execute:
		return web.Errorf(http.StatusBadRequest, "scope must be read or execute, not %.40q", scope)
	}
	token, expires, err := f.router.Tokens.SessionToken(r.Caller, k.ID(), scope, policy.Seconds(body.Lifetime).Duration())
	if err != nil {
		return web.Errorf(http.StatusForbidden, "%v", err)
	}
	w.Header().Set("Cache-Control", "no-store")
	return web.WriteJSON(w, http.StatusCreated, map[string]any{"token": token, "scope": scope, "expires": expires})
}
