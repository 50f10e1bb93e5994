package kernels

import (
	"context"
	_ "embed"
	"fmt"
	"path"
	"strconv"
	"strings"

	"github.com/cellblock/cellblock/internal/wait"
	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/session"
)

//go:embed folder.py
var folderCode string

// A toldFolder is the working directory that the kernel of an epoch was last given.
type toldFolder struct {
	dir   string
	epoch uint64
}

// ChosenDir is the working directory that a Jupyter client's environment asks for, if any.
// Jupyter Server gives a path on its own machine, which means nothing here.
func ChosenDir(env map[string]string) string {
	if wanted := path.Clean(env["KERNEL_WORKING_DIR"]); strings.HasPrefix(wanted, WorkDir+"/") {
		return wanted
	}
	return ""
}

// inFolder makes a folder of the workspace the working directory, if notebook is
// the one that the session was started for.
func inFolder(record session.Record, notebook session.Notebook, folder string) session.Record {
	dir := path.Join(WorkDir, folder)
	if dir == WorkDir {
		dir = ""
	}
	isHome := record.Notebooks[0].ID == notebook.ID && !notebook.Borrowed && notebook.Workspace == record.Workspace
	if isHome && dir != record.Dir && ChosenDir(record.Env) == "" && checkDir(dir) == nil {
		record.Dir, record.HasMoved = dir, true
	}
	return record
}

// enterFolderIfDue holds the queue while a kernel is told of its folder. Each
// restored one is, since its snapshot may be older than the move.
func (k *Kernel) enterFolderIfDue() {
	due := toldFolder{k.record.Dir, k.record.Epoch}
	if !k.record.HasMoved || k.sandbox.toldFolder == due || !k.image.Extension || k.phase != live || k.sandbox.death != nil || k.cells.IsRunning() || k.cells.isTurnHeld || k.residency.isInTransit() {
		return
	}
	k.sandbox.toldFolder, k.cells.isTurnHeld = due, true
	k.meter.Holds++
	box := k.sandbox.machine
	k.spawn(func() {
		k.enterFolder(k.tasks.ctx, box, due.dir)
		_ = k.step(func() {
			k.cells.isTurnHeld = false
			k.meter.Holds--
		})
	})
}

// leaveOldFolder comes before a snapshot, which can't hold a folder that was renamed.
func (k *Kernel) leaveOldFolder(ctx context.Context, box machine.Machine) {
	k.followNotebook()
	if view := k.View(); view.HasMoved {
		ctx, cancel := context.WithTimeout(ctx, tidyTimeout)
		defer cancel()
		k.enterFolder(ctx, box, view.Dir)
	}
}

func (k *Kernel) enterFolder(ctx context.Context, box machine.Machine, dir string) {
	if dir == "" {
		dir = WorkDir
	}
	// Go's quoted ASCII is Python's too. As an expression it leaves no variable and prints no error.
	code := fmt.Sprintf("%s\nimport IPython\nenter(IPython.get_ipython(), %s)", folderCode, strconv.QuoteToASCII(dir))
	request := map[string]any{
		"code": "", "silent": true, "store_history": false, "allow_stdin": false, "stop_on_error": false,
		"user_expressions": map[string]string{"entered": fmt.Sprintf("__import__('builtins').exec(%s, {})", strconv.QuoteToASCII(code))},
	}
	var err error
	for range 5 { // the link may be dialling again, or the kernel dropping cells after an error
		var reply *wire.Message
		err = machine.WhileAlive(ctx, box, machine.AnswerTimeout, func(ctx context.Context) (err error) {
			reply, err = box.Link().Ask(ctx, "execute_request", request)
			return err
		})
		if (err == nil && wire.Text(reply.Content, "status") == "ok") || box.Err() != nil || !wait.Sleep(ctx, wakePollInterval) {
			break
		}
	}
	if err != nil && k.tasks.ctx.Err() == nil {
		k.m.cfg.Log.Warn("a kernel was not told of its notebook's new folder", "session", k.id, "error", err)
	}
}
