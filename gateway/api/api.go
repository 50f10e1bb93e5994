// Package api is the face under /v1: Cellblock's own HTTP API. It is the server's
// own package; programs use the package client.
package api

import (
	"slices"

	"github.com/cellblock/cellblock/gateway/agent"
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/kernels"
)

type face struct {
	router  *web.Router
	kernels *kernels.Manager
	agents  *agent.Service
	baseURL string
}

// Register adds the face's routes.
func Register(router *web.Router, agents *agent.Service) {
	f := &face{router: router, kernels: router.Kernels, agents: agents, baseURL: router.BaseURL}
	router.Handle("POST /v1/sessions", f.createSession)
	router.Handle("GET /v1/sessions", f.listSessions, "label"+web.Repeatable)
	router.HandleSession("GET /v1/sessions/{id}", getSession)
	router.HandleSession("PATCH /v1/sessions/{id}", changeSession)
	router.HandleSession("DELETE /v1/sessions/{id}", deleteSession)
	router.HandleSession("POST /v1/sessions/{id}/interrupt", interruptSession)
	router.HandleSession("POST /v1/sessions/{id}/restart", restartSession)
	router.HandleSession("POST /v1/sessions/{id}/reset", resetSession)
	router.HandleSession("POST /v1/sessions/{id}/tokens", f.createToken)
	router.Handle("GET /v1/profiles", f.listProfiles)

	router.Handle("POST /v1/execute", f.executeOnce)
	router.HandleSession("POST /v1/sessions/{id}/execute", f.execute)
	router.HandleSession("GET /v1/sessions/{id}/executions/{execution}", f.withExecution(getExecution), "wait", web.SequelMark)
	router.HandleSession("GET /v1/sessions/{id}/executions/{execution}/events", f.withExecution(followExecution))
	router.HandleSession("POST /v1/sessions/{id}/executions/{execution}/cancel", f.withExecution(cancelExecution))

	router.HandleSession("GET /v1/sessions/{id}/history", f.history, "after", "before", "limit", "order")
	router.HandleSession("GET /v1/sessions/{id}/history/{number}", f.execution)
	router.HandleSession("DELETE /v1/sessions/{id}/history/{number}", f.erase)
	router.HandleSession("GET /v1/sessions/{id}/blobs/{blob}", f.blob)
	router.HandleSession("GET /v1/sessions/{id}/variables", listVariables)
	router.HandleSession("GET /v1/sessions/{id}/variables/{name}", f.variable, "format", "offset", "limit")
	router.HandleSession("GET /v1/sessions/{id}/context", f.promptContext, "max_bytes")

	router.Handle("POST /v1/notebooks/run", f.runNotebookOnce, slices.Concat(notebookParameters, freshParameters)...)
	router.HandleSession("GET /v1/sessions/{id}/notebook", f.exportNotebook)
	router.HandleSession("POST /v1/sessions/{id}/notebook", f.runNotebook, notebookParameters...)
	router.HandleSession("POST /v1/sessions/{id}/replay", f.replay)

	router.HandleSession("POST /v1/sessions/{id}/hibernate", hibernate)
	router.HandleSession("POST /v1/sessions/{id}/checkpoints", f.createCheckpoint)
	router.HandleSession("GET /v1/sessions/{id}/checkpoints", f.listCheckpoints)
	router.HandleSession("DELETE /v1/sessions/{id}/checkpoints/{checkpoint}", deleteCheckpoint)
	router.HandleSession("POST /v1/sessions/{id}/rollback", rollback)
	router.HandleSession("POST /v1/sessions/{id}/fork", fork)
	router.HandleSession("POST /v1/sessions/{id}/publish", f.publish)
	router.Handle("GET /v1/publications", f.listPublications)
	router.Handle("DELETE /v1/publications/{name}", f.unpublish)

	registerSandbox(router)

	router.Handle("GET /v1/openapi.json", f.describeAPI)
	router.HandleOperator("GET /v1/node", f.node)
	router.HandleOperator("POST /v1/node/drain", f.drain)
	router.HandleOperator("GET /v1/nodes", f.listNodes)
	router.HandleOperator("GET /v1/runtimes", f.listRuntimes)
	router.HandleOperator("POST /v1/runtimes/{gvisor}/retire", f.retireRuntime)
}
