package client

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/cellblock/cellblock/internal/apibody"
)

// Progress tells of a cell that begins, with [StatusRunning], or that has ended.
type Progress struct {
	// Cell counts the cells that are run, from 1 to Total.
	Cell       int      `json:"cell"`
	Total      int      `json:"total"`
	Status     Status   `json:"status"`
	DurationMS float64  `json:"duration_ms"`
	Error      *Failure `json:"error,omitempty"`
}

// NotebookOptions say how to run a notebook.
type NotebookOptions struct {
	// Image and Profile are for [Client.RunNotebook]. The default image is the notebook's own kernel.
	Image, Profile string
	// Parameters are set after the cell tagged "parameters", as papermill does.
	Parameters map[string]any
	// Timeout is for each cell; 30 seconds by default.
	Timeout time.Duration
	// AllowErrors goes on after a cell that raises.
	AllowErrors bool
	OnProgress  func(Progress)
	// Cargo is for [Client.RunNotebook]. A session keeps its files.
	Cargo Cargo
}

// A NotebookRun is a notebook with its new outputs.
type NotebookRun struct {
	Status Status `json:"status"`
	// Image is what ran it. Note says so in words, if no image has the notebook's kernel.
	Image string `json:"image"`
	Note  string `json:"note,omitempty"`
	// FailedCell is the index, in Notebook's cells, of the one that stopped the run.
	FailedCell *int     `json:"failed_cell"`
	Error      *Failure `json:"error"`
	DurationMS float64  `json:"duration_ms"`
	// Notebook is the content of an .ipynb file.
	Notebook json.RawMessage `json:"notebook,omitempty"`
	// Files are those that a fresh sandbox's code wrote, as in a [Result].
	Files          []FileChange `json:"files,omitzero"`
	FilesTruncated bool         `json:"files_truncated,omitempty"`
}

// RunNotebook runs the content of an .ipynb file in a fresh sandbox, which is then
// destroyed. The end of ctx stops the run.
func (c *Client) RunNotebook(ctx context.Context, notebook []byte, o *NotebookOptions) (*NotebookRun, error) {
	return c.runNotebook(ctx, request{method: http.MethodPost, path: "/v1/notebooks/run"}, notebook, orZero(o))
}

// RunNotebook runs the content of an .ipynb file in the session. The end of ctx stops the run.
func (s *Session) RunNotebook(ctx context.Context, notebook []byte, o *NotebookOptions) (*NotebookRun, error) {
	if orZero(o).Image != "" || orZero(o).Profile != "" {
		return nil, fmt.Errorf("%w: a session keeps its own image and profile", ErrInvalid)
	}
	if files := orZero(o).Cargo; len(files.Files) > 0 || files.Archive != nil || files.Dir != "" || files.MaxBytes != 0 {
		return nil, fmt.Errorf("%w: a session takes files by Upload, and keeps them", ErrInvalid)
	}
	return s.client.runNotebook(ctx, s.post("/notebook", nil), notebook, orZero(o))
}

func (c *Client) runNotebook(ctx context.Context, r request, notebook []byte, o NotebookOptions) (run *NotebookRun, err error) {
	r.body, r.query = bytes.NewReader(notebook), queryOf("image", o.Image, "profile", o.Profile, "timeout", o.Timeout.Seconds(), "allow_errors", o.AllowErrors, "cwd", o.Cargo.Dir)
	if most := o.Cargo.maxBytes(); most != nil {
		r.query.Set("max_file_bytes", fmt.Sprint(*most))
	}
	if len(o.Parameters) > 0 {
		parameters, err := json.Marshal(o.Parameters)
		if err != nil {
			return nil, fmt.Errorf("%w: the parameters: %w", ErrInvalid, err)
		}
		r.query.Set("parameters", string(parameters))
	}
	if r, err = o.Cargo.attach(r); err != nil {
		return nil, err
	}
	stream := progressStream(r, o.OnProgress, &run)
	fill := o.Cargo.receive(stream)
	if err = stream.read(ctx, c); err == nil {
		fill(run.Files)
	}
	return run, err
}

// progressStream is always used, since its heartbeats keep proxies patient.
func progressStream[T any](r request, onProgress func(Progress), result **T) *eventStream {
	return &eventStream{request: r, handle: func(name string, data []byte) error {
		if name == "result" {
			return last(data, result)
		}
		if name != "cell" || onProgress == nil {
			return nil
		}
		progress, err := decode[Progress](data)
		if err == nil {
			onProgress(*progress)
		}
		return err
	}}
}

// ExportNotebook gives the session's history as the content of an .ipynb file.
func (s *Session) ExportNotebook(ctx context.Context) ([]byte, error) {
	return s.client.read(ctx, s.get("/notebook", nil))
}

// ReplayOptions say how to replay a history.
type ReplayOptions struct {
	// Timeout is for each cell. The default is three times what it took, and at least 30 seconds.
	Timeout    time.Duration
	OnProgress func(Progress)
}

// A Replay says which executions gave other outputs in a fresh session.
type Replay struct {
	Same       int        `json:"same"`
	Different  int        `json:"different"`
	Skipped    int        `json:"skipped"`
	Executions []Replayed `json:"executions"`
}

// A Replayed is one execution of the original history.
type Replayed struct {
	Number uint64 `json:"number"`
	// Code is cut short.
	Code string `json:"code"`
	// Outcome is "same", "different" or "skipped".
	Outcome     string       `json:"outcome"`
	Reason      string       `json:"reason,omitempty"`
	Differences []Difference `json:"differences,omitempty"`
}

// A Difference shows both forms of one part, from just before where they diverge.
type Difference struct {
	Part     string `json:"part"`
	Original string `json:"original"`
	Replayed string `json:"replayed"`
}

// Replay runs the session's history in a fresh session, and compares the outputs.
func (s *Session) Replay(ctx context.Context, o *ReplayOptions) (replay *Replay, err error) {
	options := orZero(o)
	err = progressStream(s.post("/replay", apibody.NewReplay{Timeout: seconds(options.Timeout)}), options.OnProgress, &replay).read(ctx, s.client)
	return replay, err
}
