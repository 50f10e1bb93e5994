package api

import (
	"net/http"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/gateway/openapi"
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/tenants"
)

func (f *face) contextRoutes() []web.Route {
	return []web.Route{
		{
			Pattern: "POST /v1/sessions/{id}/contexts", Scope: tenants.Execute, SessionTokens: true, Relay: web.ToOwner,
			Handler: f.inSandbox(f.createContext),
			Doc: doc{
				ID: "createCodeContext", Summary: "Start a further kernel in the session's sandbox",
				Body: openapi.JSON("NewCodeContext"), BodyIsOptional: true,
				Answers: answers{201: openapi.JSON("CodeContext")},
			},
		},
		{
			Pattern: "GET /v1/sessions/{id}/contexts", Scope: tenants.Read, SessionTokens: true, Relay: web.ToOwner,
			Handler: f.inSandbox(f.listContexts),
			Doc:     doc{ID: "listCodeContexts", Summary: "List the session's kernels", Answers: answers{200: openapi.List("contexts", "CodeContext")}},
		},
		{
			Pattern: "POST /v1/sessions/{id}/contexts/{context}/restart", Scope: tenants.Execute, SessionTokens: true, Relay: web.ToOwner,
			Handler: f.inSandbox(f.restartContext),
			Doc:     doc{ID: "restartCodeContext", Summary: "Give a context a new kernel", Answers: answers{200: openapi.JSON("CodeContext")}},
		},
		{
			Pattern: "DELETE /v1/sessions/{id}/contexts/{context}", Scope: tenants.Execute, SessionTokens: true, Relay: web.ToOwner,
			Handler: f.inSandbox(f.deleteContext),
			Doc:     doc{ID: "deleteCodeContext", Summary: "End a context", Answers: answers{204: nil}},
		},
	}
}

func (f *face) createContext(w http.ResponseWriter, c *sandboxCall) error {
	var body client.ContextOptions
	if err := web.ReadJSON(w, c.Request, &body); err != nil {
		return err
	}
	created, err := f.agents.Contexts().Create(c.Context(), c.k, body)
	if err != nil {
		return err
	}
	return web.WriteJSON(w, http.StatusCreated, created)
}

func (f *face) listContexts(w http.ResponseWriter, c *sandboxCall) error {
	all, err := f.agents.Contexts().List(c.Context(), c.k)
	if err != nil {
		return err
	}
	return web.WriteJSON(w, http.StatusOK, map[string]any{"contexts": all})
}

func (f *face) restartContext(w http.ResponseWriter, c *sandboxCall) error {
	restarted, err := f.agents.Contexts().Restart(c.Context(), c.k, c.PathValue("context"))
	if err != nil {
		return err
	}
	return web.WriteJSON(w, http.StatusOK, restarted)
}

func (f *face) deleteContext(w http.ResponseWriter, c *sandboxCall) error {
	return web.NoContent(w, f.agents.Contexts().Delete(c.Context(), c.k, c.PathValue("context")))
}
