package jupyter

import (
	"cmp"
	"errors"
	"io/fs"
	"net/http"
	"path"
	"regexp"
	"strconv"
	"strings"

	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/workspace"
)

const (
	emptyNotebook = "{\n \"cells\": [],\n \"metadata\": {},\n \"nbformat\": 4,\n \"nbformat_minor\": 5\n}\n"
	maxNameTries  = 10_000
)

var copySuffix = regexp.MustCompile(`-Copy\d*$`)

func (c contentsRequest) put(w http.ResponseWriter) error {
	c.attempt("upload", c.path, "")
	body, err := readSavedFile(w, c.Request)
	if err != nil {
		return err
	}
	status := http.StatusCreated
	old, statErr := c.files.Stat(c.path)
	if statErr == nil {
		status = http.StatusOK
	}
	if body.Type == "directory" {
		c.attempt("create", c.path, "")
		if statErr != nil || !old.IsDir() {
			if err := c.files.MakeFolder(c.path); err != nil {
				return err
			}
		}
		return c.answer(w, status, c.path)
	}
	if body.Content == nil || string(body.Content) == "null" {
		if statErr == nil {
			return web.Errorf(http.StatusBadRequest, "saving %.300q needs its content", c.path)
		}
		if err := c.createEmpty(c.path); err != nil {
			return err
		}
		return c.answer(w, status, c.path)
	}
	data, err := body.decode(c.Context())
	if err != nil {
		return err
	}
	c.event.Bytes = int64(len(data))
	if body.Chunk != nil {
		info, err := c.files.WriteChunk(c.path, *body.Chunk, data)
		if err != nil {
			return err
		}
		return web.WriteJSON(w, status, describeFile(c.path, info))
	}
	if err := c.saving(c.path, func() error { return c.files.Write(c.path, data, workspace.Replace) }); err != nil {
		return err
	}
	return c.answer(w, status, c.path)
}

func (c contentsRequest) createFolder(name string) error {
	c.attempt("create", name, "")
	return c.files.MakeFolder(name)
}

func (c contentsRequest) copyFile(from, to string, mode workspace.WriteMode) error {
	c.attempt("copy", from, to)
	return c.files.Copy(from, to, mode)
}

func (c contentsRequest) createEmpty(name string) error {
	c.attempt("create", name, "")
	if workspace.IsNotebook(name) {
		return c.files.Write(name, []byte(emptyNotebook), workspace.Create)
	}
	return c.files.Write(name, nil, workspace.Create)
}

// post makes something untitled, or a copy, in a folder.
func (c contentsRequest) post(w http.ResponseWriter) error {
	if file, id, found := c.checkpointRoute(); found && id == "" {
		return c.createCheckpoint(w, file)
	} else if found {
		return web.NoContent(w, c.restoreCheckpoint(file, id))
	}
	var body struct {
		Type     string `json:"type"`
		Ext      string `json:"ext"`
		CopyFrom string `json:"copy_from"`
	}
	if err := web.ReadLenientJSON(w, c.Request, &body); err != nil {
		return err
	}
	if info, err := c.files.Stat(c.path); err != nil {
		return err
	} else if !info.IsDir() {
		return web.Errorf(http.StatusBadRequest, "%.300q is a file, which PUT saves", c.path)
	}
	if body.Ext != "" && body.Ext[0] != '.' {
		body.Ext = "." + body.Ext
	}
	switch {
	case strings.ContainsAny(body.Ext, "/\x00"):
		return web.Errorf(http.StatusBadRequest, "%.40q is not a file extension", body.Ext)
	case body.CopyFrom != "":
		return c.copy(w, body.CopyFrom)
	case body.Type == "directory":
		return c.createNumbered(w, "Untitled Folder", " ", "", c.createFolder)
	case body.Type == "notebook" || (body.Type == "" && workspace.IsNotebook(body.Ext)):
		return c.createNumbered(w, "Untitled", "", ".ipynb", c.createEmpty)
	}
	return c.createNumbered(w, "untitled", "", body.Ext, c.createEmpty)
}

func (c contentsRequest) copy(w http.ResponseWriter, source string) error {
	from, err := cleanPath(source)
	if err != nil {
		return err
	}
	// As Jupyter does it: "a.tar.gz" becomes "a-Copy1.tar.gz", and "v1.2.ipynb" keeps its stem.
	name := path.Base(from)
	split := len(name)
	if workspace.IsNotebook(name) {
		split -= len(".ipynb")
	} else if dot := strings.IndexByte(name[1:], '.'); dot >= 0 {
		split = dot + 1
	}
	stem := cmp.Or(copySuffix.ReplaceAllString(name[:split], ""), name[:split])
	return c.createNumbered(w, stem, "-Copy", name[split:], func(to string) error { return c.copyFile(from, to, workspace.Create) })
}

// createNumbered takes the first free name in the request's folder.
func (c contentsRequest) createNumbered(w http.ResponseWriter, stem, joiner, ext string, create func(name string) error) (err error) {
	for number := range maxNameTries {
		name := path.Join(c.path, stem+joiner+strconv.Itoa(number)+ext)
		if number == 0 {
			name = path.Join(c.path, stem+ext)
		}
		if err = create(name); err == nil {
			return c.answer(w, http.StatusCreated, name)
		} else if !errors.Is(err, fs.ErrExist) {
			break
		}
	}
	return err
}

func (c contentsRequest) rename(w http.ResponseWriter) error {
	var body struct {
		Path string `json:"path"`
	}
	if err := web.ReadLenientJSON(w, c.Request, &body); err != nil {
		return err
	}
	to, err := cleanPath(cmp.Or(body.Path, c.path))
	if err != nil {
		return err
	}
	if to != c.path {
		c.attempt("move", c.path, to)
		if err := c.changing(c.path, func() error { return c.files.Rename(c.path, to) }, func(lastPath string) workspace.Clue {
			return workspace.Clue{Path: to + lastPath[len(c.path):]}
		}); err != nil {
			return err
		}
		c.moveCheckpoint(c.path, to)
	}
	return c.answer(w, http.StatusOK, to)
}

func (c contentsRequest) delete(w http.ResponseWriter) error {
	if file, id, found := c.checkpointRoute(); found && id != "" {
		return web.NoContent(w, c.deleteCheckpoint(file, id))
	}
	c.attempt("remove", c.path, "")
	if err := c.changing(c.path, func() error { return c.files.Discard(c.path) }, func(string) workspace.Clue {
		return workspace.Clue{IsDeleted: true}
	}); err != nil {
		return err
	}
	_ = c.files.Remove(checkpointOf(c.path)) // most have none
	return web.NoContent(w, nil)
}
