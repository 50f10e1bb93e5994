package api

import (
	"archive/tar"
	"bytes"
	"encoding/base64"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"path"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/gateway/agent"
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/apibody"
	"github.com/cellblock/cellblock/internal/audit"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/sandbox/remote"
)

// The bounds on the files of one run in a fresh sandbox.
const (
	maxSentFiles     = 1000 // in the JSON, and as parts of a form
	defaultFileBytes = 16 << 20
	maxHeldFileBytes = 64 << 20
	maxFileBytes     = 1 << 40
)

// freshFiles are the files that go into a fresh sandbox, and the terms on which files come back.
type freshFiles struct {
	Files []sentFile `json:"files"`
	apibody.FileOptions

	archive []byte // of Files
	form    *form
	harvest agent.Harvest
}

type sentFile struct {
	Path     string `json:"path"`
	Content  string `json:"content"`
	Encoding string `json:"encoding"`
}

// A form is a multipart body whose parts after the first are files, which are streamed.
type form struct {
	*multipart.Reader
	body io.Reader
}

// openForm gives, for a form, a request whose body is the first part.
func openForm(w http.ResponseWriter, r *web.Request) (*form, *web.Request, error) {
	kind, parameters, _ := mime.ParseMediaType(r.Header.Get("Content-Type")) // any other body is taken whole
	if kind != "multipart/form-data" {
		return nil, r, nil
	}
	web.LeaveBody(w) // so that a refusal is heard in mid-upload
	body := web.TimedBody(w, r.Body)
	f := &form{multipart.NewReader(body, parameters["boundary"]), body}
	first, err := f.NextPart()
	if err != nil || first.FormName() != "request" {
		return nil, nil, web.Errorf(http.StatusBadRequest, `a form begins with the part "request", which has what would be the body`)
	}
	inner := &web.Request{Request: r.WithContext(r.Context()), Caller: r.Caller}
	inner.Body, inner.ContentLength = first, -1
	return f, inner, nil
}

// workspacePath gives a path relative to the workspace, if it is in there.
func workspacePath(what, given string) (string, error) {
	name := strings.TrimPrefix(given, kernels.WorkDir+"/")
	if !filepath.IsLocal(name) || strings.ContainsRune(name, 0) {
		return "", web.Errorf(http.StatusBadRequest, "%s must be beneath %s, and %.200q is not", what, kernels.WorkDir, given)
	}
	return path.Clean(name), nil
}

func filePath(given string) (string, error) {
	name, err := workspacePath("a file's path", given)
	if err == nil && (name == "." || strings.HasSuffix(given, "/")) {
		err = web.Errorf(http.StatusBadRequest, "%.200q must name the file, not the folder for it", given)
	}
	return name, err
}

// prepare checks all that can be checked before a sandbox is made, and completes its options.
func (c *freshFiles) prepare(options *kernels.Options, isStream bool) (err error) {
	if c.harvest.MaxBytes = defaultFileBytes; c.MaxBytes != nil {
		c.harvest.MaxBytes = *c.MaxBytes
	}
	switch most := c.harvest.MaxBytes; {
	case most < 0 || most > maxFileBytes || (most > maxHeldFileBytes && !isStream):
		return web.Errorf(http.StatusBadRequest, "max_file_bytes must be from 0 to %d, or to %d with stream, not %d", maxHeldFileBytes, maxFileBytes, most)
	case len(c.Files) > maxSentFiles:
		return errTooManyFiles
	case options.Lifetime > 0 && (c.form != nil || most > defaultFileBytes):
		options.Lifetime += 2 * agent.TransferTime
	}
	if c.Dir != "" && c.Dir != kernels.WorkDir {
		if options.Dir, err = workspacePath("cwd", c.Dir); err != nil {
			return err
		}
	}
	if len(c.Files) > 0 {
		c.archive, err = packSent(c.Files)
	}
	return err
}

var errTooManyFiles = web.Errorf(http.StatusBadRequest, "a request has at most %d files; send more as an archive", maxSentFiles)

func packSent(files []sentFile) ([]byte, error) {
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	for _, file := range files {
		name, err := filePath(file.Path)
		if err != nil {
			return nil, err
		}
		content := []byte(file.Content)
		switch file.Encoding {
		case "", "text":
		case "base64":
			if content, err = base64.StdEncoding.AppendDecode(nil, content); err != nil {
				return nil, web.Errorf(http.StatusBadRequest, "the content of %.200q is not base64: %v", file.Path, err)
			}
		default:
			return nil, web.Errorf(http.StatusBadRequest, "a file's encoding must be text or base64, not %.40q", file.Encoding)
		}
		if err := archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(content)), ModTime: time.Now().Truncate(time.Second)}); err != nil {
			return nil, asBadRequest(err)
		}
		_, _ = archive.Write(content) // to memory
	}
	err := archive.Close()
	return packed.Bytes(), err
}

// putFiles puts the files in a sandbox, and notes what is there before the code runs.
func (f *face) putFiles(r *web.Request, k *kernels.Kernel, c *freshFiles) error {
	view := k.View()
	if c.hasFiles() {
		if err := f.upload(r, k, c); err != nil {
			return sandboxError(err)
		}
	}
	if view.Workspace != "" {
		return nil
	}
	// Another image, or a publication, may come with files of its own.
	isEmpty := !c.hasFiles() && view.FromPublication == "" && view.KernelName == kernels.DefaultSpec
	return sandboxError(c.harvest.Begin(r.Context(), k, isEmpty))
}

func (c *freshFiles) hasFiles() bool { return c.archive != nil || c.form != nil }

func (f *face) upload(r *web.Request, k *kernels.Kernel, c *freshFiles) error {
	sandbox, release, err := k.Remote(r.Context())
	if err != nil {
		return err
	}
	defer release()
	if c.archive != nil {
		if err := f.put(r, k, sandbox, "", bytes.NewReader(c.archive)); err != nil {
			return err
		}
	}
	for count := 0; c.form != nil; count++ {
		part, err := c.form.NextPart()
		var name string
		switch {
		case err == io.EOF: //nolint:errorlint // a wrapped one is a form that was cut short
			// Only at the body's very end does the server watch for a caller who leaves.
			_, _ = io.CopyN(io.Discard, c.form.body, 1<<20)
			return nil
		case err != nil:
			return web.Errorf(http.StatusBadRequest, "the form can't be read: %v", err)
		case count == maxSentFiles:
			return errTooManyFiles
		case part.FormName() == "file":
			_, parameters, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition")) // FileName would drop the folders
			name, err = filePath(parameters["filename"])
		case part.FormName() != "archive":
			err = web.Errorf(http.StatusBadRequest, `a form's parts after the first are named "file" or "archive", not %.40q`, part.FormName())
		}
		if err == nil {
			err = f.put(r, k, sandbox, name, part)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// put stores a file in the workspace, or without a name unpacks an archive there.
func (f *face) put(r *web.Request, k *kernels.Kernel, sandbox *remote.Client, name string, content io.Reader) (err error) {
	body := countedBody{content, new(atomic.Int64)}
	event := audit.Event{Type: audit.File, Action: "upload", Path: path.Join(kernels.WorkDir, name)}
	if name != "" {
		_, err = sandbox.Upload(r.Context(), event.Path, body, nil)
	} else {
		event.Action = "upload_archive"
		_, _, err = sandbox.Unpack(r.Context(), event.Path, body)
	}
	event.Bytes = body.moved.Load()
	f.router.Record(r, k, event, err)
	return err
}

// collectFiles brings back what was written, as events if there is a stream. A failure costs
// files, which then say so, and never the run's result.
func (f *face) collectFiles(r *web.Request, k *kernels.Kernel, c *freshFiles, stream *eventStream) agent.Written {
	if stream != nil {
		c.harvest.Send = func(piece client.FilePiece) error {
			stream.send("file", 0, piece)
			return stream.flush()
		}
	}
	written, err := c.harvest.Gather(r.Context(), k)
	if len(written.Files) > 0 || err != nil {
		f.router.Record(r, k, audit.Event{Type: audit.File, Action: "download_archive", Path: kernels.WorkDir, Bytes: written.Bytes}, err)
	}
	return written
}

// completeOnce gives the result of a sandbox that is about to go its files, and takes
// away its reference to the history.
func (f *face) completeOnce(r *web.Request, k *kernels.Kernel, c *freshFiles, stream *eventStream, result agent.Result) agent.Result {
	if result.Truncated != nil {
		result.Truncated = &agent.Truncation{Truncation: result.Truncated.Truncation}
	}
	// A look costs more than most code does. Only a kernel that reports files reports memory,
	// and it doesn't see what is still buffered for a file that was sent.
	hasNone := result.PeakMemoryBytes > 0 && result.State == string(kernels.FateKept) && len(result.Files) == 0 && !result.FilesTruncated
	if k.View().Workspace == "" && (!hasNone || c.MaxBytes != nil || c.hasFiles()) {
		written := f.collectFiles(r, k, c, stream)
		result.Files, result.FilesTruncated = written.Files, written.IsTruncated
	}
	return result
}
