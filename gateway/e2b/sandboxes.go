package e2b

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"time"

	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/policy"
	"github.com/cellblock/cellblock/kernels"
)

const (
	defaultLifetime = 5 * time.Minute
	maxSeconds      = 1<<31 - 1
	// pausedLabel tells a pause from the sleep of an idle session, which the SDKs needn't know of.
	pausedLabel = "e2b.paused"
	// tokenLifetime is long because the SDKs never renew a sandbox's token.
	tokenLifetime = maxSeconds * time.Second
)

func isPaused(view kernels.View) bool {
	return view.State == kernels.StateHibernated && view.Labels[pausedLabel] != ""
}

func metadataOf(view kernels.View) map[string]string {
	metadata := map[string]string{}
	maps.Copy(metadata, view.Labels)
	delete(metadata, pausedLabel)
	return metadata
}

type timeoutField struct {
	Timeout *float64 `json:"timeout"`
}

func (t timeoutField) lifetime() (time.Duration, error) {
	switch {
	case t.Timeout == nil:
		return defaultLifetime, nil
	case *t.Timeout < 0 || *t.Timeout > maxSeconds:
		return 0, web.Errorf(http.StatusBadRequest, "timeout must be from 0 to %d seconds, not %v", maxSeconds, *t.Timeout)
	}
	// To E2B zero is now; to a session it is never.
	return max(time.Duration(*t.Timeout*float64(time.Second)), time.Nanosecond), nil
}

func readLifetime(w http.ResponseWriter, r *web.Request, body interface{ lifetime() (time.Duration, error) }) (time.Duration, error) {
	if err := web.ReadLenientJSON(w, r, body); err != nil {
		return 0, err
	}
	return body.lifetime()
}

type createRequest struct {
	timeoutField
	Template      string            `json:"templateID"`
	Env           map[string]string `json:"envVars"`
	Metadata      map[string]string `json:"metadata"`
	AllowInternet *bool             `json:"allow_internet_access"`

	AutoPause bool           `json:"autoPause"`
	Network   map[string]any `json:"network"`
	MCP       map[string]any `json:"mcp"`
	IAM       map[string]any `json:"iam"`
	Volumes   []any          `json:"volumeMounts"`
}

func (body createRequest) check() error {
	delete(body.Network, "allowPublicTraffic") // none comes in either way
	switch _, isReserved := body.Metadata[pausedLabel]; {
	case isReserved:
		return web.Errorf(http.StatusBadRequest, "the metadata key %q is reserved", pausedLabel)
	case body.AutoPause:
		return notOffered("pausing at the timeout; give a long timeout, as an idle sandbox hibernates by itself")
	case len(body.Network) > 0:
		return notOffered(noNetwork)
	case body.MCP != nil:
		return notOffered("E2B's MCP gateway")
	case len(body.IAM) > 0:
		return notOffered("workload identity tokens")
	case len(body.Volumes) > 0:
		return notOffered(noVolumes)
	}
	return nil
}

// imageOf lets the SDKs' default templates mean the default image, unless an image has their name.
func (f *face) imageOf(tenant, template string) string {
	if spec, err := f.router.Kernels.Spec(tenant, template); err == nil {
		return spec.Name
	}
	if template == "code-interpreter-v1" || template == "base" {
		return kernels.DefaultSpec
	}
	return template
}

func (f *face) create(w http.ResponseWriter, r *web.Request) error {
	var body createRequest
	lifetime, err := readLifetime(w, r, &body)
	if err = errors.Join(err, body.check()); err != nil {
		return err
	}
	options := kernels.Options{
		Tenant: r.Tenant, By: r.TokenName, Name: f.imageOf(r.Tenant, body.Template),
		Env: body.Env, Dir: homeDir, Labels: body.Metadata, Lifetime: lifetime,
	}
	if body.AllowInternet != nil && !*body.AllowInternet {
		options.Network = &policy.Network{}
	}
	k, err := f.router.Kernels.Create(r.Context(), options)
	if err != nil {
		return err
	}
	model, err := f.grant(r, k)
	if err != nil {
		_ = k.Delete() // the first failure is the one to report
		return err
	}
	return web.WriteJSON(w, http.StatusCreated, model)
}

// grant describes a sandbox, with the token for its own routes.
func (f *face) grant(r *web.Request, k *kernels.Kernel) (sandboxModel, error) {
	model := describe(k.View())
	token, err := f.router.SessionToken(r.Caller, k.ID(), tokenLifetime)
	model.AccessToken, model.TrafficToken = token, token
	return model, err
}

func getInfo(w http.ResponseWriter, _ *web.Request, k *kernels.Kernel) error {
	return web.WriteJSON(w, http.StatusOK, describe(k.View()))
}

func kill(w http.ResponseWriter, _ *web.Request, k *kernels.Kernel) error {
	return web.NoContent(w, k.Delete())
}

func setTimeout(w http.ResponseWriter, r *web.Request, k *kernels.Kernel) error {
	lifetime, err := readLifetime(w, r, &timeoutField{})
	if err != nil {
		return err
	}
	view := k.View()
	if isPaused(view) {
		return web.Errorf(http.StatusConflict, "a paused sandbox has no timeout; connect to it with one")
	}
	return web.NoContent(w, k.Update(kernels.Settings{Lifetime: &lifetime, Labels: metadataOf(view)}))
}

type memoryField struct {
	Memory *bool `json:"memory"`
}

func (m memoryField) dropsMemory() bool { return m.Memory != nil && !*m.Memory }

func pause(w http.ResponseWriter, r *web.Request, k *kernels.Kernel) error {
	var body memoryField
	if err := web.ReadLenientJSON(w, r, &body); err != nil {
		return err
	}
	before := k.View()
	if body.dropsMemory() {
		return notOffered("pausing without the memory")
	} else if isPaused(before) {
		return web.Errorf(http.StatusConflict, "the sandbox is already paused")
	}
	// The lifetime goes first, or it could end while the sandbox is being saved.
	labels := metadataOf(before)
	labels[pausedLabel] = "true"
	if err := k.Update(kernels.Settings{Labels: labels, Lifetime: new(time.Duration)}); err != nil {
		return err
	}
	// A caller who stops waiting doesn't stop the hibernation, so its end is awaited.
	err := k.Hibernate(context.WithoutCancel(r.Context()))
	if err != nil {
		undo := kernels.Settings{Labels: metadataOf(k.View())}
		if !before.Expires.IsZero() {
			undo.Lifetime = new(max(time.Until(before.Expires), time.Nanosecond))
		}
		_ = k.Update(undo) // the first failure is the one to report
	}
	if errors.Is(err, kernels.ErrConflict) { // the SDKs would read 409 as "already paused"
		return web.Errorf(http.StatusBadRequest, "%v", err)
	}
	return web.NoContent(w, err)
}

// connect wakes a sandbox. It never brings a running one's end nearer.
func (f *face) connect(w http.ResponseWriter, r *web.Request, k *kernels.Kernel) error {
	var body struct {
		timeoutField
		memoryField
	}
	lifetime, err := readLifetime(w, r, &body)
	if err != nil {
		return err
	} else if body.dropsMemory() {
		return notOffered("resuming without the memory")
	}
	_, release, err := k.Sandbox(r.Context())
	if err != nil {
		return err
	}
	defer release()
	view := k.View()
	if view.Labels[pausedLabel] != "" || (!view.Expires.IsZero() && time.Until(view.Expires) < lifetime) {
		if err := k.Update(kernels.Settings{Lifetime: &lifetime, Labels: metadataOf(view)}); err != nil {
			return err
		}
	}
	model, err := f.grant(r, k)
	if err != nil {
		return err
	}
	return web.WriteJSON(w, http.StatusOK, model)
}

func (f *face) fork(w http.ResponseWriter, r *web.Request, k *kernels.Kernel) error {
	body := struct {
		timeoutField
		Count int `json:"count"`
		// The SDKs send neither of these.
		Reseed   bool              `json:"reseed"`
		Metadata map[string]string `json:"metadata"`
	}{Count: 1}
	lifetime, err := readLifetime(w, r, &body)
	if err != nil {
		return err
	}
	forks, err := k.Fork(r.Context(), kernels.ForkOptions{Count: body.Count, Reseed: body.Reseed, Labels: body.Metadata, By: r.TokenName})
	if err != nil {
		return err
	}
	results := make([]map[string]any, len(forks))
	for i, fork := range forks {
		err := fork.Update(kernels.Settings{Lifetime: &lifetime, Labels: metadataOf(fork.View())})
		model, grantErr := f.grant(r, fork)
		if err = errors.Join(err, grantErr); err != nil {
			_ = fork.Delete() // the first failure is the one to report
			results[i] = map[string]any{"error": map[string]any{"code": statusOf(err), "message": err.Error()}}
			continue
		}
		results[i] = map[string]any{"sandbox": model}
	}
	return web.WriteJSON(w, http.StatusCreated, results)
}
