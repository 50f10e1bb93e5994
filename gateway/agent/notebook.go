package agent

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/notebooks"
	"github.com/cellblock/cellblock/session"
	"github.com/cellblock/cellblock/session/widgets"
)

// maxNotebookBytes bounds the code, and apart from it the outputs, of a notebook
// that is exported or returned.
const maxNotebookBytes = 64 << 20

// NotebookOptions say how to run a notebook.
type NotebookOptions struct {
	// Timeout is for each cell; zero means DefaultTimeout.
	Timeout time.Duration
	// AllowErrors goes on after a cell that raises.
	AllowErrors bool
	// By names the caller's token, for the audit log.
	By string
	// Report, if set, is told of each cell.
	Report func(client.Progress)
}

// A NotebookRun is a notebook with its new outputs.
type NotebookRun struct {
	client.NotebookRun
	// Notebook is encoded only as it is sent.
	Notebook *notebooks.Notebook `json:"notebook"`
}

// SpecFor picks what to run a notebook on: the image asked for, else the
// notebook's own kernel, else an image of its language.
func (s *Service) SpecFor(tenant, image string, n *notebooks.Notebook) (kernels.Spec, error) {
	name, language := n.Kernel()
	if image != "" || (name == "" && language == "") {
		return s.kernels.Spec(tenant, image)
	}
	spec, notFound := s.kernels.Spec(tenant, cmp.Or(name, language))
	if notFound == nil {
		return spec, nil
	}
	if strings.EqualFold(language, "python") {
		return s.kernels.Spec(tenant, kernels.DefaultSpec)
	}
	specs, err := s.kernels.Specs(tenant)
	for _, spec := range specs {
		if !spec.Published && strings.EqualFold(spec.Image.Kernel.Language, language) {
			return spec, nil
		}
	}
	return kernels.Spec{}, cmp.Or(err, notFound)
}

// RunNotebook runs a notebook's cells in order, and gives n their outputs. The
// end of ctx cancels the run.
func (s *Service) RunNotebook(ctx context.Context, k *kernels.Kernel, n *notebooks.Notebook, o NotebookOptions) (*NotebookRun, error) {
	var runnable []int
	for i, cell := range n.Cells {
		if !cell.HasTag(notebooks.SkipTag) {
			n.Cells[i].SetTiming(time.Time{}, time.Time{})
		}
		if cell.Type == notebooks.Code && strings.TrimSpace(cell.Source) != "" && !cell.HasTag(notebooks.SkipTag) {
			runnable = append(runnable, i)
		}
	}
	run, began := &NotebookRun{client.NotebookRun{Status: client.StatusOK}, n}, time.Now()
	var numbers []uint64
	for _, i := range runnable {
		cell := kernels.Submission{Code: n.Cells[i].Source, Timeout: cmp.Or(o.Timeout, DefaultTimeout), By: o.By}
		ran, err := runCell(ctx, k, cell, client.Progress{Cell: len(numbers) + 1, Total: len(runnable)}, o.Report)
		if err != nil {
			return nil, err
		}
		numbers = append(numbers, ran.Execution.Number)
		isAllowed := ran.Execution.Status == session.StatusError && ran.Fate == kernels.FateKept &&
			(o.AllowErrors || n.Cells[i].HasTag("raises-exception"))
		if ran.Execution.Status != session.StatusOK && !isAllowed {
			run.Status, run.FailedCell, run.Error = client.Status(ran.Execution.Status), &i, plainFailure(ran.Execution.Error)
			break
		}
	}
	run.DurationMS = float64(time.Since(began).Microseconds()) / 1000
	// Outputs are read last, because a cell can update an earlier one's displays.
	record, room, reading := k.View().Record, maxNotebookBytes, s.newReading(ctx, true)
	saved := k.Widgets()
	for at, number := range numbers {
		stored, err := reading.read(ctx, record, number)
		if err != nil {
			return nil, err
		}
		cell := &n.Cells[runnable[at]]
		cell.ExecutionCount, cell.Outputs = stored.ExecutionCount, fit(stored.Outputs, saved, &room)
		cell.SetTiming(stored.Started, stored.Finished)
		reading.keep(sizeOf(cell.Outputs))
	}
	s.creditImage(run, k.View())
	n.SetLanguageInfo(k.LanguageInfo())
	return run, reading.addWidgets(n, saved)
}

// runCell runs code whose outputs are read from the history afterwards.
func runCell(ctx context.Context, k *kernels.Kernel, cell kernels.Submission, p client.Progress, report func(client.Progress)) (kernels.Result, error) {
	if p.Status = client.StatusRunning; report != nil {
		report(p)
	}
	if err := ctx.Err(); err != nil {
		return kernels.Result{}, err
	}
	run, err := k.Submit(cell)
	if err != nil {
		return kernels.Result{}, err
	}
	ran, err := run.Wait(ctx)
	if err != nil {
		run.Cancel()
	} else if report != nil {
		p.Status, p.DurationMS, p.Error = client.Status(ran.Execution.Status), ran.Execution.DurationMS, plainFailure(ran.Execution.Error)
		report(p)
	}
	return ran, err
}

// fit cuts one cell's outputs to half of the room that a notebook has left.
func fit(outputs []session.Output, saved map[string]widgets.Saved, room *int) []session.Output {
	outputs = cut(notebooks.InCell(outputs, saved), max(*room/2, MinOutputBytes))
	*room -= sizeOf(outputs)
	return outputs
}

func (s *Service) nameKernel(n *notebooks.Notebook, view kernels.View) {
	spec, _ := s.kernels.Spec(view.Tenant, view.KernelName) // it may have been removed since
	n.SetKernel(view.KernelName, cmp.Or(spec.DisplayName, view.KernelName), view.Language)
}

// eachExecution visits, oldest first, the executions after a number that led to
// the session's present state. Large code and outputs in them are cut short.
func (s *Service) eachExecution(ctx context.Context, record session.Record, after uint64, visit func(session.Execution) error) error {
	for query := (session.Query{After: after}); ; {
		page, err := s.kernels.Book().History(ctx, record, query)
		if err != nil {
			return err
		}
		for _, e := range page.Executions {
			if query.After = e.Number; e.Undone || !hasRun(e) {
				continue
			}
			if err := visit(e); err != nil {
				return err
			}
		}
		if !page.More {
			return nil
		}
	}
}

func hasRun(e session.Execution) bool {
	return e.Status != session.StatusAborted && (e.Status != session.StatusCancelled || e.ExecutionCount != nil)
}

// whole completes an execution from a page of the history.
func (r *reading) whole(ctx context.Context, record session.Record, e session.Execution) (session.Execution, error) {
	if e.Blob == nil && !e.MoreOutputs && !slices.ContainsFunc(e.Outputs, func(o session.Output) bool { return o.Blob != nil }) {
		return e, r.take(int64(len(e.Code) + sizeOf(e.Outputs)))
	}
	return r.read(ctx, record, e.Number)
}

// Export gives a session's history as a notebook, without waking it.
func (s *Service) Export(ctx context.Context, k *kernels.Kernel) (*notebooks.Notebook, error) {
	view, n, room, codeBytes := k.View(), &notebooks.Notebook{}, maxNotebookBytes, 0
	s.nameKernel(n, view)
	n.SetLanguageInfo(k.LanguageInfo())
	lastRun, reading := -1, s.newReading(ctx, false)
	var saved map[string]widgets.Saved
	if len(view.Erased) == 0 { // a widget may hold what an erased execution printed
		saved = k.Widgets()
	}
	err := s.eachExecution(ctx, view.Record, 0, func(e session.Execution) (err error) {
		if e.Silent || e.Erased {
			return nil
		}
		if e, err = reading.whole(ctx, view.Record, e); err != nil {
			return err
		}
		if codeBytes += len(e.Code) + MinOutputBytes/2; codeBytes > maxNotebookBytes {
			return kernels.Refuse(kernels.ErrConflict, "the history is too long for one notebook from execution %d on; read it in pages", e.Number)
		}
		if lastRun >= 0 && e.Run != lastRun {
			n.Cells = append(n.Cells, notebooks.Cell{Type: notebooks.Markdown, Source: "*The kernel was restarted here.*"})
		}
		lastRun = e.Run
		cell := notebooks.Cell{ID: e.ID, Type: notebooks.Code, Source: e.Code, ExecutionCount: e.ExecutionCount, Outputs: fit(e.Outputs, saved, &room)}
		reading.keep(len(cell.Source) + sizeOf(cell.Outputs))
		switch e.Status { // so that the notebook runs to its end again
		case session.StatusError:
			cell.Metadata = notebooks.Tagged("raises-exception")
		case session.StatusTimeout, session.StatusCancelled:
			cell.Metadata = notebooks.Tagged(notebooks.SkipTag)
		}
		cell.SetTiming(e.Started, e.Finished)
		n.Cells = append(n.Cells, cell)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return n, reading.addWidgets(n, saved)
}
