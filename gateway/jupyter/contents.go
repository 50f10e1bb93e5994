package jupyter

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"io/fs"
	"mime"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/gateway/workspaces"
	"github.com/cellblock/cellblock/internal/audit"
	"github.com/cellblock/cellblock/internal/budget"
	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/internal/workspace"
)

const (
	workspaceHeader = "X-Cellblock-Workspace"
	// maxContentBytes bounds a file that travels in JSON. Larger ones go up in
	// chunks, and come down from /files/.
	maxContentBytes = 128 << 20
	maxPathBytes    = 4096
	hashStepBytes   = 2 << 20
)

// workspaceOf is the workspace that a request names, if any.
func workspaceOf(r *web.Request) string {
	return cmp.Or(r.URL.Query().Get("workspace"), r.Header.Get(workspaceHeader))
}

// A contentsRequest concerns one path of one workspace.
type contentsRequest struct {
	*web.Request
	face  *face
	files *workspace.Files
	path  string
	event *audit.Event
}

// attempt says what the audit log is to record at the request's end. Requests that
// only describe files, which clients poll, don't call it.
func (c contentsRequest) attempt(action, name, destination string) {
	c.event.Action, c.event.Path, c.event.Detail = action, name, destination
}

func (f *face) inWorkspace(handle func(contentsRequest, http.ResponseWriter) error) web.Handler {
	return func(w http.ResponseWriter, r *web.Request) error {
		name, err := cleanPath(r.PathValue("path"))
		if err != nil {
			return err
		}
		found, err := f.workspaces.Get(r.Tenant, cmp.Or(workspaceOf(r), workspace.Default))
		if err != nil {
			return workspaces.WithStatus(err)
		}
		files, err := found.Open()
		if err != nil {
			return workspaces.WithStatus(err)
		}
		defer files.Close()
		event := audit.Event{Type: audit.File, Name: cmp.Or(workspaceOf(r), workspace.Default)}
		err = workspaces.WithStatus(handle(contentsRequest{r, f, files, name, &event}, w))
		if event.Action != "" {
			f.router.Record(r, nil, event, err)
		}
		return err
	}
}

func cleanPath(given string) (string, error) {
	name := path.Clean(strings.Trim(given, "/"))
	if len(name) > maxPathBytes || !fs.ValidPath(name) || strings.ContainsRune(name, 0) {
		return "", web.Errorf(http.StatusBadRequest, "%.300q is not a path within the workspace", given)
	}
	return name, nil
}

type contentsModel struct {
	Name          string  `json:"name"`
	Path          string  `json:"path"`
	Type          string  `json:"type"`
	Writable      bool    `json:"writable"`
	Created       string  `json:"created"`
	LastModified  string  `json:"last_modified"`
	Size          *int64  `json:"size"`
	Mimetype      *string `json:"mimetype"`
	Format        *string `json:"format"`
	Content       any     `json:"content"`
	Hash          *string `json:"hash"`
	HashAlgorithm *string `json:"hash_algorithm"`
}

// describeFile makes a model without content.
func describeFile(name string, info fs.FileInfo) contentsModel {
	modified := wire.FormatTime(info.ModTime())
	model := contentsModel{Type: "file", Writable: info.Mode()&0o200 != 0, Created: modified, LastModified: modified, Size: new(info.Size())}
	if name != "." {
		model.Name, model.Path = path.Base(name), name
	}
	switch kind, _, _ := strings.Cut(mime.TypeByExtension(path.Ext(name)), ";"); {
	case info.IsDir():
		model.Type, model.Size = "directory", nil
	case workspace.IsNotebook(name):
		model.Type = "notebook"
	case kind != "":
		model.Mimetype = &kind
	}
	return model
}

func (c contentsRequest) get(w http.ResponseWriter) error {
	if file, id, found := c.checkpointRoute(); found && id == "" {
		return c.listCheckpoints(w, file)
	}
	query := c.URL.Query()
	for name, allowed := range map[string][]string{"content": {"0", "1"}, "hash": {"0", "1"}, "format": {"text", "base64", "json"}} {
		if value := query.Get(name); value != "" && !slices.Contains(allowed, value) {
			return web.Errorf(http.StatusBadRequest, "%s must be %s, not %.40q", name, strings.Join(allowed, " or "), value)
		}
	}
	info, err := c.files.Stat(c.path)
	if err != nil {
		return err
	}
	wanted, wantsContent, wantsHash := query.Get("type"), query.Get("content") != "0", query.Get("hash") == "1"
	model := describeFile(c.path, info)
	switch {
	case wanted != "" && (wanted == "directory") != info.IsDir():
		return web.Errorf(http.StatusBadRequest, "%.300q is a %s, not a %.20s", c.path, model.Type, wanted)
	case info.IsDir() && wantsContent:
		return c.list(w, model)
	case info.IsDir() || (!wantsContent && !wantsHash):
		return web.WriteJSON(w, http.StatusOK, withType(model, wanted))
	}
	c.noteOpening()
	return c.read(w, wantsContent, wantsHash)
}

// withType lets a client take any file for a notebook, and a notebook for a file.
func withType(model contentsModel, wanted string) contentsModel {
	if wanted == "notebook" {
		model.Type, model.Mimetype = wanted, nil
	} else if wanted != "" && model.Type == "notebook" {
		model.Type = "file"
	}
	return model
}

func (c contentsRequest) list(w http.ResponseWriter, model contentsModel) error {
	entries, err := c.files.List(c.path)
	if err != nil {
		return err
	}
	children := []contentsModel{}
	for _, entry := range entries {
		if entry.Name != checkpointsFolder {
			children = append(children, describeFile(path.Join(c.path, entry.Name), entry.Info))
		}
	}
	model.Format, model.Content = new("json"), children
	return web.WriteJSON(w, http.StatusOK, model)
}

func (c contentsRequest) read(w http.ResponseWriter, wantsContent, wantsHash bool) error {
	if wantsContent {
		c.attempt("download", c.path, "")
	}
	file, info, err := c.files.Read(c.path)
	if err != nil {
		return err
	}
	defer file.Close()
	model, hash, data := withType(describeFile(c.path, info), c.URL.Query().Get("type")), sha256.New(), &bytes.Buffer{}
	into := io.Writer(hash)
	if wantsContent {
		if info.Size() > maxContentBytes {
			return web.Errorf(http.StatusRequestEntityTooLarge, "%.300q is over the %d MiB that can be opened; download it instead", c.path, maxContentBytes>>20)
		}
		if err := budget.Of(c.Context()).Take(info.Size()); err != nil {
			return err
		}
		data.Grow(int(info.Size()))
		into = io.MultiWriter(hash, data)
	}
	// In steps, so that hashing a huge file ends when its client leaves.
	for left := info.Size(); left > 0; left -= hashStepBytes {
		if _, err := io.Copy(into, io.LimitReader(file, min(left, hashStepBytes))); err != nil || c.Context().Err() != nil {
			return cmp.Or(c.Context().Err(), web.Errorf(http.StatusInternalServerError, "%.300q could not be read", c.path))
		}
	}
	if wantsHash {
		model.Hash, model.HashAlgorithm = new(hex.EncodeToString(hash.Sum(nil))), new("sha256")
	}
	if !wantsContent {
		return web.WriteJSON(w, http.StatusOK, model)
	}
	content, err := model.fit(data.Bytes(), c.URL.Query().Get("format"))
	if err != nil {
		return err
	}
	c.event.Bytes = int64(data.Len())
	return web.Stream(w, c.Request, "application/json", func(out io.Writer) error { return model.write(out, content) })
}

// download always sends an attachment, so nothing is shown in the gateway's origin.
func (c contentsRequest) download(w http.ResponseWriter) error {
	c.attempt("download", c.path, "")
	file, info, err := c.files.Read(c.path)
	if err != nil {
		return err
	}
	defer file.Close()
	w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": path.Base(c.path)}))
	w.Header().Set("Content-Type", cmp.Or(mime.TypeByExtension(path.Ext(c.path)), "application/octet-stream"))
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("ETag", fmt.Sprintf(`"%x-%x"`, info.ModTime().UnixNano(), info.Size()))
	var sent atomic.Int64
	http.ServeContent(web.CountedWriter(w, &sent), c.Request.Request, "", info.ModTime(), file)
	c.event.Bytes = sent.Load()
	return nil
}

// answer describes a path that the request has changed.
func (c contentsRequest) answer(w http.ResponseWriter, status int, name string) error {
	info, err := c.files.Stat(name)
	if err != nil {
		return err
	}
	w.Header().Set("Location", (&url.URL{Path: path.Join(c.face.baseURL, "/api/contents", name)}).EscapedPath())
	return web.WriteJSON(w, status, describeFile(name, info))
}
