package gateway

import (
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/tenants"
)

// allowRoutes says who may call what. A route that neither this nor its face
// opens is the operator's alone.
func allowRoutes(router *web.Router) {
	const session = " /v1/sessions/{id}"
	router.Allow(web.Access{Scope: tenants.Read, SessionTokens: true},
		"GET /api", "GET /api/kernels/{id}",
		"GET"+session, "GET"+session+"/context", "GET"+session+"/notebook", "GET"+session+"/checkpoints",
		"GET"+session+"/executions/{execution}", "GET"+session+"/executions/{execution}/events",
		"GET"+session+"/history", "GET"+session+"/history/{number}", "GET"+session+"/blobs/{blob}",
		"GET"+session+"/variables", "GET"+session+"/variables/{name}",
		"GET"+session+"/files", "GET"+session+"/files/stat", "GET"+session+"/files/list", "GET"+session+"/files/archive",
		"GET"+session+"/commands", "GET"+session+"/commands/{command}", "GET"+session+"/commands/{command}/output",
	)
	router.Allow(web.Access{Scope: tenants.Read},
		"GET /api/kernelspecs", "GET /api/kernelspecs/{name}", "GET /kernelspecs/{name}/{file}", // they show the tenant's publications
		"GET /api/status", "GET /api/kernels", "GET /api/sessions", "GET /api/sessions/{notebook}",
		"GET /v1/sessions", "GET /v1/publications", "GET /v1/profiles", "GET /v1/openapi.json", "POST"+session+"/tokens",
	)
	// These give nothing that code in the session could not do, with magics for checkpoints.
	router.Allow(web.Access{Scope: tenants.Execute, SessionTokens: true},
		"GET /api/kernels/{id}/channels", "POST /api/kernels/{id}/interrupt", "POST /api/kernels/{id}/restart",
		"POST"+session+"/execute", "POST"+session+"/executions/{execution}/cancel", "POST"+session+"/notebook",
		"POST"+session+"/interrupt", "POST"+session+"/restart", "POST"+session+"/checkpoints", "POST"+session+"/rollback",
		"PUT"+session+"/files", "DELETE"+session+"/files", "POST"+session+"/files/mkdir", "POST"+session+"/files/move", "PUT"+session+"/files/archive",
		"POST"+session+"/commands", "DELETE"+session+"/commands/{command}", "POST"+session+"/commands/{command}/input",
		"POST"+session+"/commands/{command}/signal", "GET"+session+"/terminal",
	)
	router.Allow(web.Access{Scope: tenants.Execute}, "POST /v1/execute", "POST /v1/notebooks/run", "POST"+session+"/replay")
	router.Allow(web.Access{Scope: tenants.Manage},
		"POST /api/kernels", "DELETE /api/kernels/{id}", "POST /api/sessions", "PATCH /api/sessions/{notebook}", "DELETE /api/sessions/{notebook}",
		"POST /v1/sessions", "PATCH"+session, "DELETE"+session, "POST"+session+"/reset", "POST"+session+"/hibernate",
		"DELETE"+session+"/history/{number}", "DELETE"+session+"/checkpoints/{checkpoint}",
		"POST"+session+"/fork", "POST"+session+"/publish", "DELETE /v1/publications/{name}",
	)
	router.Allow(web.Access{Scope: tenants.Monitor}, "GET /metrics")
}
