package e2b

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/session"
)

const (
	// keyLabel has the hash of the Idempotency-Key that made a sandbox.
	keyLabel = "e2b.key"
	// maxSigners is how many keys' signed URLs a sandbox honours.
	maxSigners = 8
)

var reservedLabels = []string{keyLabel, session.FirstPauseLabel}

func metadataOf(view kernels.View) map[string]string {
	metadata := map[string]string{}
	maps.Copy(metadata, view.Labels)
	maps.DeleteFunc(metadata, func(name, _ string) bool { return slices.Contains(reservedLabels, name) })
	return metadata
}

type createRequest struct {
	timeoutField
	Template      string            `json:"templateID"`
	Env           map[string]string `json:"envVars"`
	Metadata      map[string]string `json:"metadata"`
	AllowInternet *bool             `json:"allow_internet_access"`
	Network       networkField      `json:"network"`

	AutoPause       bool  `json:"autoPause"`
	AutoPauseMemory *bool `json:"autoPauseMemory"`
	AutoResume      struct {
		Enabled bool `json:"enabled"`
	} `json:"autoResume"`

	MCP     map[string]any `json:"mcp"`
	IAM     map[string]any `json:"iam"`
	Volumes []any          `json:"volumeMounts"`
}

func (body createRequest) check() error {
	for _, name := range reservedLabels {
		if _, isTaken := body.Metadata[name]; isTaken {
			return web.Errorf(http.StatusBadRequest, "the metadata key %q is reserved", name)
		}
	}
	switch {
	case body.MCP != nil:
		return notOffered(noMCPGateway)
	case len(body.IAM) > 0:
		return notOffered(noIdentity)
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
	timeout, err := readTimeout(w, r, &body)
	if err = errors.Join(err, body.check()); err != nil {
		return err
	}
	options := kernels.Options{
		Tenant: r.Tenant, By: r.TokenName, Name: f.imageOf(r.Tenant, body.Template),
		Env: body.Env, Dir: f.dirOf(r.Tenant, body.Template), Labels: body.Metadata, Lifetime: timeout, Signer: r.TokenID(), SudoIfAllowed: true,
	}
	if body.AutoPause {
		options.Lifetime = 0
		options.Pause = session.PausePlan{After: timeout, DropsMemory: isFalse(body.AutoPauseMemory), AutoResume: body.AutoResume.Enabled}
	}
	if err := body.chooseNetwork(&options); err != nil {
		return err
	}
	view, err := f.createOnce(r.Context(), r.Header.Get("Idempotency-Key"), options, func(k *kernels.Kernel) error {
		if body.insistsOnInternet(r) && len(k.View().Network.Allow) == 0 {
			return errOffline
		}
		return body.Network.open(k, r.TokenName)
	})
	if err != nil {
		return err
	}
	return web.WriteJSON(w, http.StatusCreated, f.grant(r, view))
}

// createOnce gives the sandbox that an earlier request with the same key made, while that lasts.
func (f *face) createOnce(ctx context.Context, key string, options kernels.Options, finish func(*kernels.Kernel) error) (kernels.View, error) {
	create := func(ctx context.Context) (kernels.View, error) {
		k, err := f.router.Kernels.Create(ctx, options)
		if err != nil {
			return kernels.View{}, err
		}
		if err := finish(k); err != nil {
			_ = k.Delete() // the first failure is the one to report
			return kernels.View{}, err
		}
		return k.View(), nil
	}
	if key == "" {
		return create(ctx)
	}
	hash := fmt.Sprintf("%x", sha256.Sum256([]byte(options.Signer+key)))
	options.Labels = maps.Collect(maps.All(options.Labels))
	options.Labels[keyLabel] = hash
	made, err, _ := f.creating.Do(hash, func() (any, error) {
		for _, view := range f.router.Kernels.List(options.Tenant) {
			if view.Labels[keyLabel] == hash && view.LifeBegan.IsZero() { // a fork has the label too
				return view, nil
			}
		}
		return create(context.WithoutCancel(ctx)) // the retry will want it
	})
	return made.(kernels.View), err
}

// grant describes a sandbox, with the token for its own routes.
func (f *face) grant(r *web.Request, view kernels.View) sandboxModel {
	model := describe(view)
	model.AccessToken, _ = f.router.Tokens.LastingToken(r.TokenID(), view.ID) // a key that has just gone gets none
	model.TrafficToken, _ = f.router.Tokens.TrafficToken(r.TokenID(), view.ID)
	model.Domain = f.site.SeenFrom(r.Host).Domain()
	return model
}

// addSigner lets the URLs be checked that are signed with the caller's grant.
func addSigner(r *web.Request, k *kernels.Kernel) error {
	return k.EditRecord(func(record *session.Record) bool {
		if slices.Contains(record.Signers, r.TokenID()) {
			return false
		}
		record.Signers = append([]string{r.TokenID()}, record.Signers[:min(len(record.Signers), maxSigners-1)]...)
		return true
	})
}

func (f *face) getInfo(w http.ResponseWriter, r *web.Request, k *kernels.Kernel) error {
	model := describe(k.View())
	model.Domain, model.Network.inbound = f.site.SeenFrom(r.Host).Domain(), inboundOf(k.OpenPorts())
	return web.WriteJSON(w, http.StatusOK, model)
}

func kill(w http.ResponseWriter, _ *web.Request, k *kernels.Kernel) error {
	return web.NoContent(w, k.Delete())
}

func (f *face) fork(w http.ResponseWriter, r *web.Request, k *kernels.Kernel) error {
	body := struct {
		timeoutField
		Count int `json:"count"`
		// The SDKs send neither of these.
		Reseed   bool              `json:"reseed"`
		Metadata map[string]string `json:"metadata"`
	}{Count: 1}
	timeout, err := readTimeout(w, r, &body)
	if err != nil {
		return err
	}
	forks, err := k.Fork(r.Context(), kernels.ForkOptions{Count: body.Count, Reseed: body.Reseed, Labels: body.Metadata, By: r.TokenName})
	if err != nil {
		return err
	}
	results := make([]map[string]any, len(forks))
	for i, fork := range forks {
		if err := errors.Join(applyTimeout(fork, timeout), addSigner(r, fork)); err != nil {
			_ = fork.Delete() // the first failure is the one to report
			results[i] = map[string]any{"error": map[string]any{"code": statusOf(err), "message": err.Error()}}
			continue
		}
		results[i] = map[string]any{"sandbox": f.grant(r, fork.View())}
	}
	return web.WriteJSON(w, http.StatusCreated, results)
}
