package jupyter

import (
	"errors"
	"io/fs"
	"net/http"
	"path"
	"strings"

	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/internal/workspace"
)

// A file has one checkpoint, a copy that is kept where Jupyter Server keeps it.
// It has nothing to do with a session's checkpoints.
const (
	checkpointsFolder = ".ipynb_checkpoints"
	checkpointID      = "checkpoint"
)

type checkpointModel struct {
	ID           string `json:"id"`
	LastModified string `json:"last_modified"`
}

func checkpointOf(file string) string {
	ext := path.Ext(file)
	return path.Join(path.Dir(file), checkpointsFolder, strings.TrimSuffix(path.Base(file), ext)+"-"+checkpointID+ext)
}

// checkpointRoute matches FILE/checkpoints and FILE/checkpoints/ID, and leaves a
// folder that is called checkpoints alone.
func (c contentsRequest) checkpointRoute() (file, id string, found bool) {
	for _, route := range [][2]string{{c.path, ""}, {path.Dir(c.path), path.Base(c.path)}} {
		if file, isRoute := strings.CutSuffix(route[0], "/checkpoints"); isRoute {
			if info, err := c.files.Stat(file); err == nil && !info.IsDir() {
				return file, route[1], true
			}
		}
	}
	return "", "", false
}

func (c contentsRequest) findCheckpoint(file, id string) (checkpointModel, error) {
	info, err := c.files.Stat(checkpointOf(file))
	if err != nil || info.IsDir() || id != checkpointID {
		return checkpointModel{}, web.Errorf(http.StatusNotFound, "%.300q has no checkpoint %.40q", file, id)
	}
	return checkpointModel{id, wire.FormatTime(info.ModTime())}, nil
}

func (c contentsRequest) listCheckpoints(w http.ResponseWriter, file string) error {
	models := []checkpointModel{}
	if model, err := c.findCheckpoint(file, checkpointID); err == nil {
		models = append(models, model)
	}
	return web.WriteJSON(w, http.StatusOK, models)
}

// clearCheckpoint readies the place of a file's checkpoint. What was there goes,
// since writing would follow a link to some other file.
func (c contentsRequest) clearCheckpoint(file string) error {
	if err := c.files.MakeFolder(path.Dir(checkpointOf(file))); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if err := c.files.Remove(checkpointOf(file)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (c contentsRequest) createCheckpoint(w http.ResponseWriter, file string) error {
	if err := c.clearCheckpoint(file); err != nil {
		return err
	}
	if err := c.copyFile(file, checkpointOf(file), workspace.Create); err != nil {
		return err
	}
	model, err := c.findCheckpoint(file, checkpointID)
	if err != nil {
		return err
	}
	return web.WriteJSON(w, http.StatusCreated, model)
}

func (c contentsRequest) restoreCheckpoint(file, id string) error {
	if _, err := c.findCheckpoint(file, id); err != nil {
		return err
	}
	return c.saving(file, func() error { return c.copyFile(checkpointOf(file), file, workspace.Replace) })
}

func (c contentsRequest) deleteCheckpoint(file, id string) error {
	if _, err := c.findCheckpoint(file, id); err != nil {
		return err
	}
	c.attempt("remove", checkpointOf(file), "")
	return c.files.Remove(checkpointOf(file))
}

// moveCheckpoint follows a rename, which stands even if this fails.
func (c contentsRequest) moveCheckpoint(from, to string) {
	if _, err := c.findCheckpoint(from, checkpointID); err == nil && c.clearCheckpoint(to) == nil {
		_ = c.files.Rename(checkpointOf(from), checkpointOf(to))
	}
}
