package api

import (
	"cmp"
	"net/http"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/gateway/agent"
	"github.com/cellblock/cellblock/gateway/openapi"
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/internal/tenants"
	"github.com/cellblock/cellblock/kernels"
)

func (f *face) environmentRoutes() []web.Route {
	environment := answers{200: openapi.JSON("Environment")}
	return []web.Route{
		{
			Pattern: "GET /v1/environment", Scope: tenants.Read, Relay: web.Never,
			Handler:    f.previewEnvironment,
			Parameters: parameters{openapi.String("image"), openapi.Boolean("with_workspace").Described("The session would have a named workspace")},
			Doc:        doc{ID: "previewEnvironment", Summary: "Tell the working directory and main packages that a new session would have", Answers: environment},
		},
		{
			Pattern: "GET /v1/sessions/{id}/environment", Scope: tenants.Read, SessionTokens: true, Relay: web.ToOwner,
			Handler: f.router.InSession(getEnvironment),
			Doc:     doc{ID: "getEnvironment", Summary: "Tell a session's working directory and main packages", Answers: environment},
		},
	}
}

func (f *face) previewEnvironment(w http.ResponseWriter, r *web.Request) error {
	hasWorkspace, err := web.QuerySwitch(r, "with_workspace")
	if err != nil {
		return err
	}
	image, dir, err := f.kernels.Preview(r.Tenant, r.URL.Query().Get("image"), hasWorkspace)
	if err != nil {
		return err
	}
	return writeEnvironment(w, image, dir)
}

func getEnvironment(w http.ResponseWriter, _ *web.Request, k *kernels.Kernel) error {
	return writeEnvironment(w, k.Image(), k.View().Dir)
}

func writeEnvironment(w http.ResponseWriter, image images.Image, dir string) error {
	return web.WriteJSON(w, http.StatusOK, client.Environment{
		HasKernel: image.HasKernel(), Language: image.Kernel.Language, Dir: cmp.Or(dir, kernels.WorkDir),
		Packages: agent.MainPackages(image.Lock), Start: image.Start,
	})
}
