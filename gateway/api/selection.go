package api

import (
	"net/http"

	"github.com/cellblock/cellblock/gateway/agent"
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/apibody"
	"github.com/cellblock/cellblock/kernels"
)

// readSelector refuses an empty parent, which is an unset variable and no wish for more sessions.
func readSelector(r *web.Request) (kernels.Selector, error) {
	query := r.URL.Query()
	if query.Has("parent") && query.Get("parent") == "" {
		return kernels.Selector{}, web.Errorf(http.StatusBadRequest, "parent must be a session's id, and is empty")
	}
	return kernels.Selector{Labels: query["label"], Parent: query.Get("parent")}, nil
}

func (f *face) listSessions(w http.ResponseWriter, r *web.Request) error {
	selector, err := readSelector(r)
	if err != nil {
		return err
	}
	return web.WriteJSON(w, http.StatusOK, map[string]any{"sessions": agent.DescribeEach(f.kernels.Select(r.Tenant, selector), describeSession)})
}

func (f *face) deleteSessions(w http.ResponseWriter, r *web.Request) error {
	selector, err := readSelector(r)
	if err != nil {
		return err
	}
	deletions, err := f.router.Cluster.DeleteSelected(r.Context(), r.Tenant, selector)
	if err != nil {
		return err
	}
	answer := apibody.Deletions{Deleted: []string{}, Failed: []apibody.FailedDeletion{}}
	for _, d := range deletions {
		if d.Err == nil {
			answer.Deleted = append(answer.Deleted, d.Session)
		} else {
			answer.Failed = append(answer.Failed, apibody.FailedDeletion{ID: d.Session, Status: web.StatusOf(d.Err), Message: d.Err.Error()})
		}
	}
	return web.WriteJSON(w, http.StatusOK, answer)
}
