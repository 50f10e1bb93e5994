package api

import (
	"cmp"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/gateway/agent"
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/apibody"
	"github.com/cellblock/cellblock/internal/budget"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/notebooks"
)

const maxNotebookBytes = 64 << 20

func (f *face) exportNotebook(w http.ResponseWriter, r *web.Request, k *kernels.Kernel) error {
	n, err := f.agents.Export(r.Context(), k)
	if err != nil {
		return err
	}
	file, err := n.File()
	if err != nil {
		return err
	}
	w.Header().Set("Content-Disposition", `attachment; filename="`+k.ID()+`.ipynb"`)
	err = web.Stream(w, r, "application/x-ipynb+json", func(out io.Writer) error {
		_, err := file.WriteTo(out)
		return err
	})
	if err != nil {
		w.Header().Del("Content-Disposition")
	}
	return err
}

// A notebookRequest has the notebook as its body, so its options are in the query.
type notebookRequest struct {
	notebook   *notebooks.Notebook
	options    agent.NotebookOptions
	parameters string
	isStream   bool
}

func readNotebookRequest(w http.ResponseWriter, r *web.Request) (request notebookRequest, err error) {
	query := r.URL.Query()
	var allowErr, streamErr, timeoutErr error
	request.parameters, request.options.By = query.Get("parameters"), r.TokenName
	request.options.AllowErrors, allowErr = web.QuerySwitch(r, "allow_errors")
	request.isStream, streamErr = web.QuerySwitch(r, "stream")
	request.isStream = request.isStream || wantsEvents(r)
	if text := query.Get("timeout"); query.Has("timeout") {
		seconds, err := strconv.ParseFloat(text, 64)
		if err != nil {
			return request, web.Errorf(http.StatusBadRequest, "timeout must be a number of seconds, not %.40q", text)
		}
		request.options.Timeout, timeoutErr = cellTimeout(&seconds)
	}
	if err := cmp.Or(allowErr, streamErr, timeoutErr); err != nil {
		return request, err
	}
	body, err := web.ReadBody(w, r, maxNotebookBytes)
	if err != nil {
		return request, err
	}
	if request.notebook, err = notebooks.Read(body); err != nil {
		return request, asBadRequest(err)
	}
	// A run can be long, and doesn't keep the saved outputs.
	budget.Of(r.Context()).Give(int64(len(body) - request.notebook.Size()))
	return request, nil
}

func asBadRequest(err error) error {
	if err == nil {
		return nil
	}
	return web.Errorf(http.StatusBadRequest, "%v", err)
}

func (f *face) runNotebookOnce(w http.ResponseWriter, r *web.Request) error {
	form, first, err := openForm(w, r)
	if err != nil {
		return err
	}
	request, err := readNotebookRequest(w, first)
	if err != nil {
		return err
	}
	spec, err := f.agents.SpecFor(r.Tenant, r.URL.Query().Get("image"), request.notebook)
	if err != nil {
		return err
	}
	if err := request.notebook.Inject([]byte(request.parameters), spec.Image.Kernel.Language); err != nil {
		return asBadRequest(err)
	}
	query := r.URL.Query()
	fresh := client.OnceOptions{Image: spec.Name, Profile: query.Get("profile"), Replay: query.Get("replay"), Workspace: query.Get("workspace"), DataSets: query["data_set"]}
	if query.Has("allow") { // an empty one allows nothing
		fresh.Network = &client.Network{Allow: strings.Fields(strings.Join(query["allow"], " ")), Private: query["private"]}
	} else if query.Has("private") {
		return web.Errorf(http.StatusBadRequest, "private needs allow, since a range allows no host by itself")
	}
	options, files := freshBody{OnceOptions: fresh}.options(r), &freshFiles{FileOptions: apibody.FileOptions{Dir: query.Get("cwd")}, form: form}
	if query.Has("max_file_bytes") {
		most, err := web.QueryNumber(r, "max_file_bytes")
		if err != nil {
			return err
		}
		files.MaxBytes = new(int64(most))
	}
	if err := files.prepare(&options, request.isStream); err != nil {
		return err
	}
	return f.agents.InFreshSession(r.Context(), options, func(k *kernels.Kernel) error {
		if err := f.putFiles(r, k, files); err != nil {
			return err
		}
		return f.answerWithRun(w, r, k, request, files)
	})
}

func (f *face) runNotebook(w http.ResponseWriter, r *web.Request, k *kernels.Kernel) error {
	request, err := readNotebookRequest(w, r)
	if err != nil {
		return err
	}
	if err := request.notebook.Inject([]byte(request.parameters), k.View().Language); err != nil {
		return asBadRequest(err)
	}
	return f.answerWithRun(w, r, k, request, nil)
}

// answerWithRun has files only for a fresh sandbox.
func (f *face) answerWithRun(w http.ResponseWriter, r *web.Request, k *kernels.Kernel, request notebookRequest, files *freshFiles) error {
	return withProgress(w, request.isStream, func(report func(client.Progress), stream *eventStream) (any, error) {
		request.options.Report = report
		run, err := f.agents.RunNotebook(r.Context(), k, request.notebook, request.options)
		if err == nil && files != nil && k.View().Workspace == "" {
			written := f.collectFiles(r, k, files, stream)
			run.Files, run.FilesTruncated = written.Files, written.IsTruncated
		}
		return run, err
	})
}

func (f *face) replay(w http.ResponseWriter, r *web.Request, k *kernels.Kernel) error {
	var body apibody.NewReplay
	if err := web.ReadJSON(w, r, &body); err != nil {
		return err
	}
	timeout, err := cellTimeout(body.Timeout)
	if err != nil {
		return err
	}
	return withProgress(w, body.Stream || wantsEvents(r), func(report func(client.Progress), _ *eventStream) (any, error) {
		return f.agents.Replay(r.Context(), k, agent.ReplayOptions{By: r.TokenName, Timeout: timeout, Report: report})
	})
}

// withProgress answers with work's result, in a stream after an event for each cell.
func withProgress(w http.ResponseWriter, isStream bool, work func(report func(client.Progress), stream *eventStream) (any, error)) error {
	if !isStream {
		result, err := work(nil, nil)
		if err != nil {
			return err
		}
		return web.WriteJSON(w, http.StatusOK, result)
	}
	stream := openEventStream(w)
	defer stream.close()
	result, err := work(func(p client.Progress) {
		stream.send("cell", 0, p)
		_ = stream.flush() // a client that has left ends the request's context
	}, stream)
	if err != nil {
		stream.fail(err)
	} else {
		stream.send("result", 0, result)
	}
	return nil
}
