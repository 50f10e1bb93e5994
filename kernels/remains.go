package kernels

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/cellblock/cellblock/sandbox"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/sandbox/remote"
	"github.com/cellblock/cellblock/session"
)

const (
	// mirrorTimeout leaves a boot the time to keep the files where they are instead.
	mirrorTimeout = bootTimeout - 2*answerTimeout
	// thawTimeout also holds once the boot has been given up.
	thawTimeout = 10 * time.Second
)

// remains are a sandbox whose kernel is being replaced, and which has the user's files.
type remains struct {
	box      *sandbox.Sandbox
	paths    []link.Path
	commands []link.Command
	// canMirror is false for a guest of the first release, which only has archives.
	canMirror bool
}

// secure makes a sandbox's files hold still. It fails if they are out of reach.
func secure(ctx context.Context, box *sandbox.Sandbox) (_ *remains, err error) {
	if !isRunning(box) {
		return nil, link.ErrClosed
	}
	r := &remains{box: box}
	if r.paths, err = box.PrivatePaths(); err != nil {
		return nil, err
	}
	if err := whileAlive(ctx, box, answerTimeout, func(ctx context.Context) (err error) {
		err = box.Link().Freeze(ctx)
		if r.canMirror = !errors.Is(err, link.ErrUnknownOp); err == nil || !r.canMirror {
			r.commands, err = remote.New(box.Link(), link.KernelSpec{}).Commands(ctx)
		}
		return err
	}); err != nil {
		r.thaw(ctx)
		return nil, err
	}
	return r, nil
}

// hasFiles is false only if a fresh sandbox would have all the same files.
func (r *remains) hasFiles(ctx context.Context) bool {
	has := true
	err := whileAlive(ctx, r.box, answerTimeout, func(ctx context.Context) (err error) {
		has, err = r.box.Link().HasFiles(ctx, r.paths)
		return err
	})
	return has || err != nil
}

// thaw lets the sandbox go on after all.
func (r *remains) thaw(ctx context.Context) {
	_ = whileAlive(context.WithoutCancel(ctx), r.box, thawTimeout, r.box.Link().Thaw) // one that was not frozen, or has ended, needs none
}

// moveTo gives another sandbox these files in place of its own, and returns the commands that
// run on there. That one may be from a checkpoint, and so have commands that have since ended.
func (r *remains) moveTo(ctx context.Context, box *sandbox.Sandbox) (revived []link.Command, err error) {
	next, err := secure(ctx, box)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, mirrorTimeout, errors.New("copying the files took more than "+mirrorTimeout.String()))
	defer cancel()
	from, to := remote.New(r.box.Link(), link.KernelSpec{}), remote.New(box.Link(), link.KernelSpec{})
	for _, command := range running(next.commands) {
		if slices.ContainsFunc(running(r.commands), isCommand(command.ID)) {
			revived = append(revived, command)
		} else if err := to.Forget(ctx, command.ID); err != nil {
			return nil, err
		}
	}
	if r.canMirror && next.canMirror {
		err = remote.Mirror(ctx, r.box.Link(), box.Link(), r.paths)
	} else {
		next.thaw(ctx)
		err = remote.Copy(ctx, from, to, r.paths)
	}
	if err == nil && next.canMirror {
		err = whileAlive(ctx, box, answerTimeout, box.Link().Thaw)
	}
	return revived, err
}

func running(commands []link.Command) []link.Command {
	return slices.DeleteFunc(slices.Clone(commands), func(c link.Command) bool { return c.Exit != nil })
}

func isCommand(id string) func(link.Command) bool {
	return func(c link.Command) bool { return c.ID == id }
}

func deedsOf(commands []link.Command) (deeds session.Deeds) {
	for _, command := range commands {
		deeds = deeds.With(deedOf(command))
	}
	return deeds
}

// rescue saves a sandbox that is about to be given up, so that a restart finds its files.
func (k *Kernel) rescue(ctx context.Context, record session.Record, box *sandbox.Sandbox) (_ *session.Checkpoint, release func()) {
	if !isRunning(box) {
		return nil, func() {}
	}
	id := newID()
	point := &session.Checkpoint{ID: id, Snapshot: id, Created: time.Now().UTC(), Timeline: record.Timeline, Run: record.Run}
	release = k.holdWhileBooting(point)
	if err := k.m.writeSnapshot(ctx, box, id, "", snapshotMeta{Image: record.Image, Sandbox: box.Spec(), Shape: shapeOf(record)}, nil); err != nil {
		k.m.cfg.Log.Error("the files of a session without a kernel were not saved", "session", k.id, "error", err)
		return nil, release
	}
	return point, release
}
