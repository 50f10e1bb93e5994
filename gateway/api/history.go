package api

import (
	"cmp"
	"io"
	"net/http"
	"slices"
	"strconv"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/gateway/agent"
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/session"
)

func (f *face) history(w http.ResponseWriter, r *web.Request, k *kernels.Kernel) error {
	after, afterErr := web.QueryNumber(r, "after")
	before, beforeErr := web.QueryNumber(r, "before")
	limit, limitErr := web.QueryNumber(r, "limit")
	if err := cmp.Or(afterErr, beforeErr, limitErr); err != nil {
		return err
	}
	order := cmp.Or(r.URL.Query().Get("order"), "asc")
	if order != "asc" && order != "desc" {
		return web.Errorf(http.StatusBadRequest, "order must be asc or desc, not %.40q", order)
	}
	page, err := f.kernels.Book().History(r.Context(), k.View().Record, session.Query{After: after, Before: before, Limit: int(limit), Descending: order == "desc"})
	if err != nil {
		return err
	}
	entries, undoable := agent.DescribeEach(page.Executions, agent.DescribeExecution), k.Undoable()
	for i := range entries {
		entries[i].Undoable = slices.Contains(undoable, entries[i].Number)
	}
	return web.WriteJSON(w, http.StatusOK, map[string]any{"executions": entries, "more": page.More})
}

func executionNumber(r *web.Request) (uint64, error) {
	number, err := strconv.ParseUint(r.PathValue("number"), 10, 62)
	if err != nil {
		return 0, web.Errorf(http.StatusBadRequest, "an execution's number is a whole number, not %.40q", r.PathValue("number"))
	}
	return number, nil
}

func (f *face) erase(w http.ResponseWriter, r *web.Request, k *kernels.Kernel) error {
	number, err := executionNumber(r)
	if err != nil {
		return err
	}
	return web.NoContent(w, f.agents.Erase(r.Context(), k, number))
}

func (f *face) execution(w http.ResponseWriter, r *web.Request, k *kernels.Kernel) error {
	number, err := executionNumber(r)
	if err != nil {
		return err
	}
	return web.Stream(w, r, "application/json", func(out io.Writer) error {
		if slices.Contains(k.Undoable(), number) {
			out = &memberAdder{out, `"undoable":true`}
		}
		return f.kernels.Book().WriteExecution(r.Context(), k.View().Record, number, out)
	})
}

// A memberAdder passes on a JSON object that has members, with one more at its start.
type memberAdder struct {
	out    io.Writer
	member string // empty once it is written
}

func (a *memberAdder) Write(p []byte) (int, error) {
	if a.member == "" || len(p) == 0 {
		return a.out.Write(p)
	}
	opening := "{" + a.member + ","
	a.member = ""
	if _, err := io.WriteString(a.out, opening); err != nil {
		return 0, err
	}
	n, err := a.out.Write(p[1:])
	return n + 1, err
}

func (f *face) blob(w http.ResponseWriter, r *web.Request, k *kernels.Kernel) error {
	blob, err := f.kernels.Book().OpenBlob(r.Context(), k.ID(), r.PathValue("blob"))
	if err != nil {
		return err
	}
	defer blob.Close()
	return web.Stream(w, r, "application/json", func(out io.Writer) error {
		_, err := io.Copy(out, blob)
		return err
	})
}

func listVariables(w http.ResponseWriter, r *web.Request, k *kernels.Kernel) error {
	variables, unlisted, err := k.Variables(r.Context())
	if err != nil {
		return err
	}
	return web.WriteJSON(w, http.StatusOK, struct {
		Tracked bool `json:"tracked"`
		client.VariableList
	}{k.View().TracksVariables, client.VariableList{Variables: agent.DescribeEach(variables, agent.DescribeVariable), Unlisted: unlisted}})
}
