package api

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"

	"github.com/cellblock/cellblock/gateway/agent"
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/kernels"
)

const defaultPageRows = 100

var tableTypes = map[string]string{"csv": "text/csv; charset=utf-8", "arrow": "application/vnd.apache.arrow.stream"}

func (f *face) variable(w http.ResponseWriter, r *web.Request, k *kernels.Kernel) error {
	offset, offsetErr := web.QueryNumber(r, "offset")
	limit, limitErr := web.QueryNumber(r, "limit")
	if err := cmp.Or(offsetErr, limitErr); err != nil {
		return err
	}
	if !r.URL.Query().Has("limit") {
		limit = defaultPageRows
	}
	format := strings.ToLower(cmp.Or(r.URL.Query().Get("format"), "json"))
	page, err := f.agents.Variable(r.Context(), k, agent.PageQuery{Name: r.PathValue("name"), Offset: offset, Limit: limit, Format: format})
	if err != nil {
		return err
	}
	if format == "json" {
		return web.WriteJSON(w, http.StatusOK, page)
	}
	w.Header().Set("Cellblock-Total-Rows", strconv.FormatInt(page.Rows, 10))
	w.Header().Set("Cellblock-Page-Rows", strconv.FormatInt(page.Count, 10))
	return web.WriteBytes(w, http.StatusOK, tableTypes[format], page.Data)
}

func (f *face) promptContext(w http.ResponseWriter, r *web.Request, k *kernels.Kernel) error {
	limit, err := web.QueryNumber(r, "max_bytes")
	if err != nil {
		return err
	}
	text, err := f.agents.Context(r.Context(), k, int(limit))
	if err != nil {
		return err
	}
	return web.WriteBytes(w, http.StatusOK, "text/plain; charset=utf-8", []byte(text))
}
