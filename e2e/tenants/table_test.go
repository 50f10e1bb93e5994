package tenants_test

import (
	"strings"

	"github.com/cellblock/cellblock/internal/tenants"
)

// A kind says what a route shows of a tenant.
type kind int

const (
	// named routes act on something of a tenant's, which the request names.
	named kind = iota
	// listing routes show what the caller's tenant has.
	listing
	// general routes show nothing of any tenant.
	general
	// overview routes tell the operator of all tenants.
	overview
	// public routes are general, and need no token.
	public
)

// A row is a request, and what should come of it. {name} in its texts stands for
// one of the owner's things.
type row struct {
	pattern string
	kind    kind
	scope   tenants.Scope
	// inSession is whether a token for one session is let in.
	inSession bool
	// isPage marks the console's documents, which alone may run scripts.
	isPage bool
	// status is what another tenant gets.
	status      int
	query, body string
	headers     []string
}

// table needs a row for every route. It is kept apart from the gateway's own
// list of scopes, so that a change of either has to be made on purpose.
func table() (rows []row) {
	add := func(shared row, patterns ...string) {
		for _, pattern := range patterns {
			shared.pattern = strings.Replace(pattern, "…", "/v1/sessions/{id}", 1)
			rows = append(rows, shared)
		}
	}
	const read, execute, manage = tenants.Read, tenants.Execute, tenants.Manage

	add(row{kind: public, status: 200}, "GET /healthz", "GET /readyz", "GET /console/{asset...}")
	add(row{kind: public, status: 200, isPage: true}, "GET /{$}", "GET /console/frame")
	add(row{kind: general, scope: tenants.Monitor, status: 200}, "GET /metrics")
	add(row{kind: general, scope: tenants.Operator, status: 200}, "GET /v1/node", "GET /v1/nodes")
	add(row{kind: general, scope: tenants.Operator, status: 409}, "POST /v1/node/drain")
	add(row{kind: overview, scope: tenants.Operator, status: 200}, "GET /v1/runtimes")
	add(row{kind: general, scope: tenants.Operator, status: 404}, "POST /v1/runtimes/{gvisor}/retire")

	// Jupyter
	add(row{kind: general, scope: read, inSession: true, status: 200}, "GET /api")
	add(row{kind: general, scope: read, status: 200}, "GET /api/status")
	add(row{kind: listing, scope: read, status: 200}, "GET /api/kernelspecs", "GET /api/kernels", "GET /api/sessions")
	add(row{scope: read, inSession: true, status: 404}, "GET /api/kernels/{id}")
	add(row{scope: read, status: 404}, "GET /api/kernelspecs/{name}", "GET /kernelspecs/{name}/{file}", "GET /api/sessions/{notebook}")
	add(row{scope: execute, inSession: true, status: 404}, "GET /api/kernels/{id}/channels", "POST /api/kernels/{id}/interrupt", "POST /api/kernels/{id}/restart")
	add(row{scope: manage, status: 404, body: `{}`}, "DELETE /api/kernels/{id}", "PATCH /api/sessions/{notebook}", "DELETE /api/sessions/{notebook}")
	add(row{scope: manage, status: 404, body: `{"name": "{name}"}`}, "POST /api/kernels")
	add(row{scope: manage, status: 404, body: `{"path": "a.ipynb", "type": "notebook", "kernel": {"id": "{id}"}}`}, "POST /api/sessions")

	rows = append(rows, contextRows()...)

	// Workspaces
	add(row{kind: listing, scope: read, status: 200}, "GET /v1/workspaces")
	add(row{kind: general, scope: manage, status: 400, body: `{"name": ""}`}, "POST /v1/workspaces")
	add(row{scope: read, status: 404}, "GET /v1/workspaces/{name}")
	add(row{scope: read, status: 404, query: "workspace={name}"}, "GET /api/contents", "GET /api/contents/{path...}", "GET /files/{path...}")
	add(row{scope: execute, status: 404, query: "workspace={name}", body: `{"type": "file", "format": "text", "content": "", "path": "b"}`},
		"POST /api/contents", "POST /api/contents/{path...}", "PUT /api/contents/{path...}", "PATCH /api/contents/{path...}", "DELETE /api/contents/{path...}")
	add(row{scope: manage, status: 404}, "DELETE /v1/workspaces/{name}")

	// The API
	add(row{kind: general, scope: read, status: 200}, "GET /v1/openapi.json", "GET /v1/profiles")
	add(row{kind: listing, scope: read, status: 200}, "GET /v1/sessions", "GET /v1/publications")
	add(row{scope: read, inSession: true, status: 404},
		"GET …", "GET …/executions", "GET …/executions/{execution}", "GET …/executions/{execution}/events", "GET …/history", "GET …/history/{number}", "GET …/blobs/{blob}",
		"GET …/variables", "GET …/variables/{name}", "GET …/context", "GET …/notebook", "GET …/checkpoints",
		"GET …/files", "GET …/files/stat", "GET …/files/list", "GET …/files/archive", "GET …/commands", "GET …/commands/{command}", "GET …/commands/{command}/output")
	add(row{scope: read, inSession: true, status: 404, query: "timeout=0"}, "GET …/files/watch")
	add(row{scope: read, status: 404}, "POST …/tokens")
	add(row{scope: execute, inSession: true, status: 404},
		"POST …/execute", "POST …/executions/{execution}/cancel", "POST …/notebook", "POST …/interrupt", "POST …/restart", "POST …/checkpoints", "POST …/rollback",
		"PUT …/files", "DELETE …/files", "POST …/files/mkdir", "POST …/files/move", "PUT …/files/archive", "GET …/terminal",
		"POST …/commands", "DELETE …/commands/{command}", "POST …/commands/{command}/input", "POST …/commands/{command}/signal")
	add(row{scope: execute, status: 404}, "POST …/replay")
	add(row{scope: manage, status: 404},
		"PATCH …", "DELETE …", "POST …/reset", "POST …/hibernate", "POST …/fork", "POST …/take", "POST …/publish", "DELETE …/history/{number}",
		"DELETE …/checkpoints/{checkpoint}", "DELETE /v1/publications/{name}")
	add(row{scope: manage, status: 200, query: "parent={id}"}, "DELETE /v1/sessions")
	for field, thing := range map[string]string{"image": "{name}", "replay": "{id}", "workspace": "{name}"} {
		member, status := `"`+field+`": "`+thing+`"`, 404
		if field == "workspace" {
			status = 400
		}
		add(row{scope: manage, status: status, body: `{` + member + `}`}, "POST /v1/sessions")
		add(row{scope: execute, status: status, body: `{"code": "1", ` + member + `}`}, "POST /v1/execute")
		add(row{scope: execute, status: status, query: field + "=" + thing, body: `{"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": []}`}, "POST /v1/notebooks/run")
	}

	rows = append(rows, environmentRows()...)
	buildRows(add)
	addPortRows(add)

	// MCP, whose tools TestMCPToolsKeepToTheirToken tries
	add(row{scope: read, inSession: true, status: 404, headers: []string{"Mcp-Session-Id", "{connection}"}}, "POST /mcp", "DELETE /mcp")

	add(row{scope: manage, status: 404}, "POST …/pause", "PUT …/traffic")
	add(row{scope: execute, inSession: true, status: 404}, "POST …/resume")
	add(row{scope: read, inSession: true, status: 404}, "GET …/usage")

	// E2B
	add(row{kind: listing, scope: read, status: 200}, "GET /sandboxes", "GET /v2/sandboxes", "GET /snapshots")
	add(row{scope: read, status: 404}, "GET /sandboxes/{id}", "GET /sandboxes/{id}/metrics")
	add(row{scope: manage, status: 404, body: `{"templateID": "{name}"}`}, "POST /sandboxes", "POST /v2/sandboxes")
	add(row{scope: manage, status: 404}, "POST /sandboxes/{id}/connect", "POST /v2/sandboxes/{id}/connect", "DELETE /sandboxes/{id}",
		"POST /sandboxes/{id}/timeout", "POST /sandboxes/{id}/pause", "POST /sandboxes/{id}/fork",
		"POST /sandboxes/{id}/snapshots", "PUT /sandboxes/{id}/network", "DELETE /templates/{name}")
	inside := row{scope: execute, inSession: true, status: 502, headers: []string{"E2b-Sandbox-Id", "{id}"}}
	add(inside, "GET /health", "POST /execute", "GET /files", "POST /files")
	for _, method := range strings.Fields("Stat ListDir MakeDir Move Remove CreateWatcher GetWatcherEvents RemoveWatcher") {
		add(inside, "POST /filesystem.Filesystem/"+method)
	}
	for _, method := range strings.Fields("List SendInput CloseStdin SendSignal Update") {
		add(inside, "POST /process.Process/"+method)
	}
	inside.status = 200 // a Connect stream has its error in its body
	add(inside, "POST /process.Process/Start", "POST /process.Process/Connect", "POST /process.Process/StreamInput", "POST /filesystem.Filesystem/WatchDir")
	notOffered := row{kind: general, scope: read, inSession: true, status: 501}
	for _, path := range strings.Fields("/volumes /volumes/{id} /secrets /secrets/{id}") {
		add(notOffered, "GET "+path, "POST "+path, "DELETE "+path)
	}
	return rows
}
