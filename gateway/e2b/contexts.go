package e2b

import (
	"net/http"
	"path"
	"strings"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/gateway/agent"
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/kernels"
)

const maxContextBodyBytes = 64 << 10

type contextModel struct {
	ID       string `json:"id"`
	Language string `json:"language"`
	Dir      string `json:"cwd"`
}

func describeContext(c client.Context) contextModel { return contextModel{c.ID, c.Language, c.Dir} }

func (f *face) registerContexts() {
	f.inside("POST /contexts", writeTextError, f.createContext)
	f.inside("GET /contexts", writeTextError, f.listContexts)
	f.inside("POST /contexts/{context}/restart", writeTextError, f.restartContext)
	f.inside("DELETE /contexts/{context}", writeTextError, f.removeContext)
}

// writeTextError is for the code interpreter's routes, whose body the SDKs show as it is.
func writeTextError(w http.ResponseWriter, err error) { http.Error(w, err.Error(), statusOf(err)) }

func (f *face) createContext(w http.ResponseWriter, c *call) error {
	var asked contextModel
	body, err := web.ReadBody(w, c.Request, maxContextBodyBytes)
	if err == nil && len(body) > 0 {
		err = web.DecodeJSON(body, &asked, false)
	}
	if err != nil {
		return err
	}
	options := client.ContextOptions{Language: asked.Language, Dir: asked.Dir}
	if strings.HasPrefix(path.Clean(asked.Dir)+"/", rootHome+"/") { // all of E2B's kernels are root's, and only here must ours be
		options.User = kernels.RootAccount
	}
	created, err := f.agents.Contexts().Create(c.Context(), c.k, options)
	if err != nil {
		return err
	}
	return web.WriteJSON(w, http.StatusOK, describeContext(created))
}

func (f *face) listContexts(w http.ResponseWriter, c *call) error {
	all, err := f.agents.Contexts().List(c.Context(), c.k)
	if err != nil {
		return err
	}
	return web.WriteJSON(w, http.StatusOK, agent.DescribeEach(all, describeContext))
}

func (f *face) restartContext(w http.ResponseWriter, c *call) (err error) {
	if id := c.PathValue("context"); id == client.MainContext {
		err = c.k.Restart(c.Context())
	} else {
		_, err = f.agents.Contexts().Restart(c.Context(), c.k, id)
	}
	return web.NoContent(w, err)
}

func (f *face) removeContext(w http.ResponseWriter, c *call) error {
	return web.NoContent(w, f.agents.Contexts().Delete(c.Context(), c.k, c.PathValue("context")))
}
