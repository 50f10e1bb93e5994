package agent

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/session"
)

// MaxPageRows bounds a page of a table.
const MaxPageRows = 100_000

// A PageQuery selects rows of a table. Format is "json", "csv" or "arrow".
type PageQuery struct {
	Name   string `json:"name"`
	Offset uint64 `json:"offset"`
	Limit  uint64 `json:"limit"`
	Format string `json:"format"`
}

// A Page is a variable's description and, if it is a table, some of its rows.
type Page struct {
	client.Variable
	// Table is passed on as the kernel wrote it.
	Table json.RawMessage `json:"table,omitempty"`
	// Data is the page as CSV or Arrow, of Count rows from a table of Rows.
	Data  []byte `json:"-"`
	Count int64  `json:"-"`
	Rows  int64  `json:"-"`
}

// Variable describes one variable. For what may be a table, it wakes the session
// and waits for the cells before it.
func (s *Service) Variable(ctx context.Context, k *kernels.Kernel, q PageQuery) (*Page, error) {
	switch {
	case q.Format != "json" && q.Format != "csv" && q.Format != "arrow":
		return nil, kernels.Refuse(kernels.ErrInvalid, "format must be json, csv or arrow, not %.40q", q.Format)
	case q.Limit > MaxPageRows:
		return nil, kernels.Refuse(kernels.ErrInvalid, "a page has at most %d rows, not %d", MaxPageRows, q.Limit)
	}
	variables, unlisted, err := k.Variables(ctx)
	if err != nil {
		return nil, err
	}
	at := slices.IndexFunc(variables, func(v session.Variable) bool { return v.Name == q.Name })
	if at < 0 && unlisted != "" {
		return nil, kernels.Refuse(kernels.ErrNotFound, "the variable %.80q is not listed, but may exist. %s", q.Name, unlisted)
	}
	if at < 0 {
		return nil, kernels.Refuse(kernels.ErrNotFound, "the session has no variable %.80q", q.Name)
	}
	page := &Page{Variable: DescribeVariable(variables[at])}
	if q.Format == "json" && (!mayBeTable(variables[at]) || k.View().Language != "python") {
		return page, nil
	}
	reply, err := k.Ask(ctx, "table", q)
	var refused *kernels.ExtensionError
	switch {
	case err == nil:
		return page, page.take(reply, q.Format)
	case !errors.As(err, &refused):
		return nil, err
	case refused.Name == "NotFound":
		return nil, kernels.Refuse(kernels.ErrNotFound, "the session has no variable %.80q", q.Name)
	case refused.Name == "NotATable" && q.Format == "json":
		return page, nil
	}
	return nil, kernels.Refuse(kernels.ErrConflict, "%.80q can't be given as a table in %s: %v", q.Name, q.Format, err)
}

func mayBeTable(v session.Variable) bool {
	const undescribed = "…"
	return v.Kind == "value" && (strings.Contains(v.Type, ".") || v.Dtype != "" || len(v.Columns) > 0 || v.Preview == undescribed)
}

func (p *Page) take(reply *wire.Message, format string) error {
	if table := wire.Field(reply.Content, "table"); format == "json" && table != nil {
		// The reducer makes the kernel's JSON safe to pass on.
		shown := wire.New(wire.IOPub, "display_data", "", nil, map[string]any{"data": map[string]any{kernels.TableType: table}})
		p.Table = readEvent(shown, 0).Data[kernels.TableType]
		return nil
	}
	var extent struct {
		Shape []int64 `json:"shape"`
		Count int64   `json:"count"`
	}
	if json.Unmarshal(reply.Content, &extent) != nil || len(extent.Shape) == 0 || len(reply.Buffers) == 0 {
		return kernels.Refuse(kernels.ErrConflict, "the kernel's answer holds no table")
	}
	p.Data, p.Count, p.Rows = reply.Buffers[0], extent.Count, extent.Shape[0]
	return nil
}
