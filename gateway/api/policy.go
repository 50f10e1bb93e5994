package api

import (
	"cmp"
	"net/http"
	"time"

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

// freshBody is what any new session can be asked for, even one that lasts for one request.
type freshBody struct {
	Image     string            `json:"image"`
	Env       map[string]string `json:"env"`
	Limits    session.Limits    `json:"limits"`
	Profile   string            `json:"profile"`
	Network   *policy.Network   `json:"network"`
	Replay    string            `json:"replay"`
	Workspace string            `json:"workspace"`
	DataSets  []string          `json:"data_sets"`
}

func (body freshBody) options(r *web.Request) kernels.Options {
	return kernels.Options{
		Tenant: r.Tenant, By: r.TokenName, Name: body.Image, Env: body.Env, Limits: body.Limits,
		Profile: body.Profile, Network: body.Network, Replay: body.Replay, Workspace: body.Workspace, DataSets: body.DataSets,
	}
}

type profileModel struct {
	Name      string           `json:"name"`
	IsDefault bool             `json:"default"`
	Limits    session.Limits   `json:"limits"`
	Isolation policy.Isolation `json:"isolation"`
	Network   policy.Network   `json:"network"`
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
		model := profileModel{name, i == 0, profile.Limits, profile.Isolation, profile.Network, append([]string{}, profile.DataSets...), []string{}}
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
