package e2b

import (
	"net/http"

	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/tenants"
)

const (
	noTemplates = "building or managing templates; build an image with `cellblock image build`, and give its name as the template"
	noSnapshots = "E2B's snapshots; fork the sandbox, or publish a checkpoint through /v1 and give its name as the template"
	noVolumes   = "volumes; use a workspace through /v1"
	noSecrets   = "stored secrets; pass them as envs"
	noMetrics   = "E2B's metrics; see the session through /v1"
	noNetwork   = "E2B's network rules; the profile sets the network, and allowInternetAccess: false closes it"
	noWatching  = "watching a folder; list it instead"
	noContexts  = "code contexts; a sandbox has one kernel, so create or fork another sandbox"
)

func notOffered(what string) error {
	return web.Errorf(http.StatusNotImplemented, "Cellblock doesn't offer %s", what)
}

func (f *face) registerRefusals() {
	refuse := func(pattern string, relay web.Relay, fail errorWriter, what string) {
		f.router.Add(web.Route{Pattern: pattern, Scope: tenants.Read, SessionTokens: true, Relay: relay, Handler: func(w http.ResponseWriter, _ *web.Request) error {
			fail(w, notOffered(what))
			return nil
		}})
	}
	refuseTree := func(root string, fail errorWriter, what string) {
		for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete} {
			refuse(method+" "+root, web.Never, fail, what)
			refuse(method+" "+root+"/{rest...}", web.Never, fail, what)
		}
	}
	for root, what := range map[string]string{
		"/templates": noTemplates, "/v2/templates": noTemplates, "/v3/templates": noTemplates,
		"/snapshots": noSnapshots, "/volumes": noVolumes, "/secrets": noSecrets,
	} {
		refuseTree(root, writeError, what)
	}
	refuse("POST /sandboxes/{id}/snapshots", web.ToOwner, writeError, noSnapshots)
	refuse("GET /sandboxes/{id}/metrics", web.ToOwner, writeError, noMetrics)
	refuse("PUT /sandboxes/{id}/network", web.ToOwner, writeError, noNetwork)
	refuseTree("/contexts", writeCodeError, noContexts)
	refuse("POST /filesystem.Filesystem/WatchDir", web.Never, writeStreamError, noWatching)
	refuse("POST /filesystem.Filesystem/CreateWatcher", web.Never, writeUnaryError, noWatching)
}
