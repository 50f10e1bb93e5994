package client

import (
	"context"
	"encoding/json"
	"iter"
	"net/http"
	"strconv"
	"time"
)

// A HistoryEntry is one execution, from any client, as it was recorded.
type HistoryEntry struct {
	ID             string    `json:"id"`
	Number         uint64    `json:"number"`
	Code           string    `json:"code"`
	Silent         bool      `json:"silent,omitempty"`
	ExecutionCount *int      `json:"execution_count"`
	Status         Status    `json:"status"`
	Started        time.Time `json:"started"`
	Finished       time.Time `json:"finished,omitzero"`
	DurationMS     float64   `json:"duration_ms"`
	Error          *Failure  `json:"error,omitempty"`
	Outputs        []Output  `json:"outputs"`
	// Undone marks an execution that a rollback took back.
	Undone bool `json:"undone,omitempty"`
	// Undoable marks one whose number [Session.RollbackBefore] and [ForkOptions] take.
	Undoable bool `json:"undoable,omitempty"`
	Erased   bool `json:"erased,omitempty"`
	// Lost marks the stub of an execution that the gateway's store has forgotten.
	Lost bool `json:"lost,omitempty"`
	// MoreOutputs says that outputs were left out, and Blob that Code and Error
	// were cut short. [Session.HistoryEntry] gives the whole.
	MoreOutputs bool  `json:"more_outputs,omitempty"`
	Blob        *Blob `json:"blob,omitempty"`
}

// HistoryOptions select executions.
type HistoryOptions struct {
	// After and Before are numbers of executions, both left out.
	After, Before uint64
	NewestFirst   bool
}

// History yields the session's executions, fetching pages as it goes. It doesn't
// wake the session. An error is the last thing that it yields.
func (s *Session) History(ctx context.Context, o *HistoryOptions) iter.Seq2[HistoryEntry, error] {
	return func(yield func(HistoryEntry, error) bool) {
		options := orZero(o)
		order, cursor := "asc", &options.After
		if options.NewestFirst {
			order, cursor = "desc", &options.Before
		}
		for {
			page, err := fetch[struct {
				Executions []HistoryEntry
				More       bool
			}](ctx, s.client, s.get("/history", queryOf("after", options.After, "before", options.Before, "order", order)))
			if err != nil {
				yield(HistoryEntry{}, err)
				return
			}
			for _, entry := range page.Executions {
				if *cursor = entry.Number; !yield(entry, nil) {
					return
				}
			}
			if !page.More || len(page.Executions) == 0 {
				return
			}
		}
	}
}

// HistoryEntry gives one execution with all of its code and outputs.
func (s *Session) HistoryEntry(ctx context.Context, number uint64) (*HistoryEntry, error) {
	return fetch[HistoryEntry](ctx, s.client, s.get("/history/"+strconv.FormatUint(number, 10), nil))
}

// Erase removes an execution's code and outputs from the history.
func (s *Session) Erase(ctx context.Context, number uint64) error {
	return s.client.send(ctx, s.call(http.MethodDelete, "/history/"+strconv.FormatUint(number, 10), nil, nil))
}

// A Variable describes one name in a session's namespace.
type Variable struct {
	Name string `json:"name"`
	// Kind is "value", "module", "function" or "class".
	Kind    string `json:"kind"`
	Type    string `json:"type"`
	Preview string `json:"preview"`
	// Size is in bytes: the data of an array or table, else the object alone.
	Size    int64    `json:"size"`
	Shape   []int64  `json:"shape,omitempty"`
	Dtype   string   `json:"dtype,omitempty"`
	Columns []Column `json:"columns,omitempty"`
	// Execution is the number of the execution that last set it.
	Execution uint64 `json:"execution"`
	// Table is set only by [Session.Variable], and only for a table.
	Table *Table `json:"table,omitempty"`
}

// A Column is the heading of a table's column.
type Column struct {
	Name  string `json:"name"`
	Dtype string `json:"dtype"`
	// Label is the real name, where that is not a string.
	Label      json.RawMessage   `json:"label,omitempty"`
	Timezone   string            `json:"timezone,omitempty"`
	Categories []json.RawMessage `json:"categories,omitempty"`
	Ordered    bool              `json:"ordered,omitempty"`
}

// A Table is some rows of a dataframe, series or array. Its cells stay JSON, so
// that no number loses digits. The manual's page on variables gives their forms.
type Table struct {
	Library string `json:"library"`
	Kind    string `json:"kind"`
	// Shape is of the whole table, and Offset is the place of the first row here.
	Shape        []int64             `json:"shape"`
	Offset       int64               `json:"offset"`
	Columns      []Column            `json:"columns"`
	IndexColumns []Column            `json:"index_columns"`
	Index        [][]json.RawMessage `json:"index"`
	Rows         [][]json.RawMessage `json:"rows"`
	Truncated    TableTruncation     `json:"truncated"`
}

// A TableTruncation says whether more rows follow, columns were left out, or a cell was cut.
type TableTruncation struct {
	Rows    bool `json:"rows"`
	Columns bool `json:"columns"`
	Cells   bool `json:"cells"`
}

// Variables lists the session's variables, without waking it or waiting for a cell.
func (s *Session) Variables(ctx context.Context) ([]Variable, error) {
	return fetchList[Variable](ctx, s.client, s.get("/variables", nil), "variables")
}

// A VariableList is a session's variables, as far as the gateway lists them.
type VariableList struct {
	Variables []Variable `json:"variables"`
	// Unlisted names the limit that keeps other variables out, if one does.
	Unlisted string `json:"unlisted,omitempty"`
}

// VariableList is [Session.Variables], and also says whether the list is whole.
func (s *Session) VariableList(ctx context.Context) (*VariableList, error) {
	return fetch[VariableList](ctx, s.client, s.get("/variables", nil))
}

// PageOptions select rows of a table.
type PageOptions struct {
	// Limit is 100 by default.
	Offset, Limit int
}

func (s *Session) page(name, format string, o *PageOptions) request {
	return s.get("/variables"+segment(name), queryOf("offset", orZero(o).Offset, "limit", orZero(o).Limit, "format", format))
}

// Variable describes one variable, with a page of its rows if it is a table.
func (s *Session) Variable(ctx context.Context, name string, o *PageOptions) (*Variable, error) {
	return fetch[Variable](ctx, s.client, s.page(name, "json", o))
}

// TableCSV gives a page of a table as CSV, with all columns and whole cells.
func (s *Session) TableCSV(ctx context.Context, name string, o *PageOptions) ([]byte, error) {
	return s.client.read(ctx, s.page(name, "csv", o))
}

// TableArrow gives a page of a table as an Arrow IPC stream.
func (s *Session) TableArrow(ctx context.Context, name string, o *PageOptions) ([]byte, error) {
	return s.client.read(ctx, s.page(name, "arrow", o))
}

// PromptContext gives a short text for a model's prompt: variables, imports, recent
// cells and the last error. A maxBytes of 0 means the gateway's default.
func (s *Session) PromptContext(ctx context.Context, maxBytes int) (string, error) {
	text, err := s.client.read(ctx, s.get("/context", queryOf("max_bytes", maxBytes)))
	return string(text), err
}
