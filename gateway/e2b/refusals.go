package e2b

import (
	"net/http"

	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/tenants"
)

const (
	noMCPGateway  = "E2B's MCP gateway, which is a template of E2B's own; the gateway's /mcp serves a session to a model"
	noIdentity    = "E2B's identity tokens, which only E2B can sign"
	noEgressProxy = "E2B's tunnel to a SOCKS5 proxy; an operator can give the gateway --upstream-proxy"
	noVolumes     = "volumes; use a workspace through /v1"
	noSecrets     = "stored secrets; pass them as envs"
)

func notOffered(what string) error {
	return web.Errorf(http.StatusNotImplemented, "Cellblock doesn't offer %s", what)
}

// registerRefusals covers what E2B keeps in its user's account.
func (f *face) registerRefusals() {
	for root, what := range map[string]string{"/volumes": noVolumes, "/secrets": noSecrets} {
		refuse := f.control(func(http.ResponseWriter, *web.Request) error { return notOffered(what) })
		for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodDelete} {
			for _, path := range []string{root, root + "/{id}"} {
				f.router.Add(web.Route{Pattern: method + " " + path, Scope: tenants.Read, SessionTokens: true, Relay: web.Never, Handler: refuse})
			}
		}
	}
}
