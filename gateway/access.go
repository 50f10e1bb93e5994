package gateway

import (
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/tenants"
)

// allowRoutes says who may call what. A route that neither this nor its face
// opens is the operator's alone.
func allowRoutes(router *web.Router) {
	router.Allow(web.Access{Scope: tenants.Read, SessionTokens: true},
		"GET /api", "GET /api/kernelspecs", "GET /api/kernelspecs/{name}", "GET /kernelspecs/{name}/{file}", "GET /api/kernels/{id}",
	)
	router.Allow(web.Access{Scope: tenants.Execute, SessionTokens: true},
		"GET /api/kernels/{id}/channels", "POST /api/kernels/{id}/interrupt", "POST /api/kernels/{id}/restart",
	)
}
