package control

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/cellblock/cellblock/sandbox/sentry/abi"
)

// A sandbox keeps the Sentry that it began with, so these arguments are in effect a stored
// format: they must suit every gVisor that a release has had.

// pauseWait holds even for a cancelled call. The Sentry serves connections side by side,
// so a resume could overtake a pause that it has not yet begun.
const pauseWait = 2 * time.Second

// imageFiles are a checkpoint's, as `runsc restore` names them and in the order that the Sentry takes them.
var imageFiles = []string{"checkpoint.img", "pages_meta.img", "pages.img"}

// Pause stops all of the sandbox's threads. The Sentry counts pauses.
func (c *Conn) Pause(ctx context.Context) error {
	return c.call(ctx, request{Method: "containerManager.Pause", leastWait: pauseWait})
}

// Resume undoes one Pause. The Sentry dies of one too many.
func (c *Conn) Resume(ctx context.Context) error {
	return c.call(ctx, request{Method: "containerManager.Resume", leastWait: pauseWait})
}

// Checkpoint writes an uncompressed image into dir, and leaves the sandbox running.
func (c *Conn) Checkpoint(ctx context.Context, dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	var files []syscall.Conn
	for _, name := range imageFiles {
		file, err := os.OpenFile(filepath.Join(dir, name), os.O_CREATE|os.O_EXCL|os.O_RDWR, 0o644)
		if err != nil {
			return err
		}
		defer file.Close()
		files = append(files, file)
	}
	return c.call(ctx, request{Method: "containerManager.Checkpoint", files: files, Arg: map[string]any{
		"metadata": map[string]string{"compression": "none"}, "have_pages_file": true,
		"app_mf_exclude_committed_zero_pages": true, "Resume": true,
	}})
}

// Fold is abi.FoldMethod, which only a Sentry with layers has.
func (c *Conn) Fold(ctx context.Context, f abi.Fold, socket syscall.Conn) (result abi.Folded, err error) {
	err = c.call(ctx, request{Method: abi.FoldMethod, files: []syscall.Conn{socket}, Arg: f, result: &result})
	return result, err
}

// CountLayers is abi.CountMethod.
func (c *Conn) CountLayers(ctx context.Context) (live map[string]uint64, err error) {
	err = c.call(ctx, request{Method: abi.CountMethod, Arg: struct{}{}, result: &live})
	return live, err
}

// HasProcess reports whether a process may have yet to be reaped. It works while the sandbox is paused.
func (c *Conn) HasProcess(ctx context.Context, pid int) (bool, error) {
	type process struct{ PID int }
	var all []process
	err := c.call(ctx, request{Method: "containerManager.Processes", result: &all, Arg: c.container})
	if _, isRefusal := errors.AsType[Refusal](err); isRefusal { // the list is too long to read
		return true, nil
	}
	return slices.Contains(all, process{pid}), err
}

// Trace replaces the trace session of the same name. Its one sink writes to the socket given.
func (c *Conn) Trace(ctx context.Context, session any, sink syscall.Conn) error {
	return c.call(ctx, request{Method: "containerManager.CreateTraceSession", files: []syscall.Conn{sink}, Arg: map[string]any{
		"Config": session, "Force": true, "SinkIndexes": []int{0},
	}})
}

// Run runs a program in the sandbox to its end, as a user without capabilities, with no
// files open and nothing in its environment but HOME.
func (c *Conn) Run(ctx context.Context, user uint32, argv ...string) error {
	var pid int32
	if err := c.call(ctx, request{Method: "containerManager.ExecuteAsync", result: &pid, Arg: map[string]any{
		"ContainerID": c.container, "argv": argv, "envv": []string{"HOME=/"}, "wd": "/",
		"KUID": user, "KGID": user, "Capabilities": struct{}{}, "NoNewPrivileges": true,
	}}); err != nil {
		return err
	}
	var status syscall.WaitStatus
	switch err := c.call(ctx, request{Method: "containerManager.WaitPID", result: &status, Arg: map[string]any{"CID": c.container, "PID": pid}}); {
	case err != nil:
		return err
	case status.Signaled():
		return fmt.Errorf("%s was ended by signal %d", argv[0], status.Signal())
	case status.ExitStatus() != 0:
		return fmt.Errorf("%s ended with status %d", argv[0], status.ExitStatus())
	}
	return nil
}
