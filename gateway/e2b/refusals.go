package e2b

import (
	"net/http"

	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/tenants"
)

const (
	noTemplates   = "building or managing templates; build an image with `cellblock image build`, and give its name as the template"
	noMCPGateway  = "E2B's MCP gateway, which is a template of E2B's own; the gateway's /mcp serves a session to a model"
	noIdentity    = "E2B's identity tokens, which only E2B can sign"
	noEgressProxy = "E2B's tunnel to a SOCKS5 proxy; an operator can give the gateway --upstream-proxy"
	noVolumes     = "volumes; use a workspace through /v1"
	noSecrets     = "stored secrets; pass them as envs"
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
		"/volumes": noVolumes, "/secrets": noSecrets,
	} {
		refuseTree(root, writeError, what)
	}
}
