package kernels

import (
	"context"
	"errors"
	"time"

	"github.com/cellblock/cellblock/internal/wait"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/sandbox/remote"
)

const wakePollInterval = 100 * time.Millisecond

// Remote gives the session's files and commands, with its environment, working
// directory and limits. It wakes and holds the session as Sandbox does.
func (k *Kernel) Remote(ctx context.Context) (client *remote.Client, release func(), err error) {
	box, release, err := k.Sandbox(ctx)
	if err != nil {
		return nil, nil, err
	}
	record := k.View().Record
	client = remote.New(box.Link(), machineSpec(k.image, record).Kernel())
	client.FullDisk = func(bytes int64) string { return k.m.fullDisk(k.tenant, record.Workspace, bytes) }
	client.Observer = actionLog{k}
	return client, release, nil
}

// ReadCommand reads a command's output, through checkpoints and sleep. With
// keepAwake the session stays awake meanwhile, or wakes again at once unless it is
// paused. Otherwise the reading waits until something wakes it.
func (k *Kernel) ReadCommand(ctx context.Context, reading *remote.Reading, keepAwake bool) (link.Command, error) {
	// A hibernating sandbox runs on a little past its snapshot. What it writes
	// then is written again on waking, so it must not be read.
	reading.BeforeResume = func() {
		for isSaving := true; isSaving && ctx.Err() == nil; {
			if k.step(func() { isSaving = k.phase == saving }) != nil {
				return
			}
			if isSaving {
				wait.Sleep(ctx, wakePollInterval/10)
			}
		}
	}
	for {
		client, release, err := k.Remote(ctx)
		if err != nil {
			return link.Command{}, err
		}
		if !keepAwake {
			release()
		}
		command, err := client.Attach(ctx, reading)
		if release(); !errors.Is(err, link.ErrClosed) {
			return command, err
		}
		for isWaiting := true; isWaiting && ctx.Err() == nil; {
			wait.Sleep(ctx, wakePollInterval)
			if k.step(func() {
				isWaiting = k.record.Asleep != nil && (!keepAwake || k.isPausedOrPausing())
			}) != nil {
				break
			}
		}
		if ctx.Err() != nil {
			return link.Command{}, ctx.Err()
		}
	}
}
