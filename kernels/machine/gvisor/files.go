package gvisor

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/sandbox"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/sandbox/remote"
)

const (
	// copyTimeout leaves a boot the time to keep the files where they are instead.
	copyTimeout = machine.BootTimeout - 2*machine.AnswerTimeout
	// thawTimeout also holds once the boot has been given up.
	thawTimeout = 10 * time.Second
)

// frozenFiles are a sandbox's own files while they hold still.
type frozenFiles struct {
	box      *box
	paths    []link.Path
	commands []link.Command
	// canMirror is false for a guest of the first release, which only has archives.
	canMirror bool
}

func (b *box) Freeze(ctx context.Context) (machine.Files, error) {
	files, err := b.freeze(ctx)
	if err != nil {
		return nil, err
	}
	return files, nil
}

func (b *box) freeze(ctx context.Context) (_ *frozenFiles, err error) {
	if b.Err() != nil {
		return nil, link.ErrClosed
	}
	f := &frozenFiles{box: b}
	if f.paths, err = b.PrivatePaths(); err != nil {
		return nil, err
	}
	if err := machine.WhileAlive(ctx, b, machine.AnswerTimeout, func(ctx context.Context) (err error) {
		err = b.Link().Freeze(ctx)
		if f.canMirror = !errors.Is(err, link.ErrUnknownOp); err == nil || !f.canMirror {
			f.commands, err = remote.New(b.Link(), link.KernelSpec{}).Commands(ctx)
		}
		return err
	}); err != nil {
		f.Thaw(ctx)
		return nil, err
	}
	return f, nil
}

func (f *frozenFiles) Commands() []link.Command { return f.commands }

func (f *frozenFiles) AreFresh(ctx context.Context) bool {
	differ := true
	err := machine.WhileAlive(ctx, f.box, machine.AnswerTimeout, func(ctx context.Context) (err error) {
		differ, err = f.box.Link().HasFiles(ctx, f.paths)
		return err
	})
	return err == nil && !differ
}

func (f *frozenFiles) Thaw(ctx context.Context) {
	_ = machine.WhileAlive(context.WithoutCancel(ctx), f.box, thawTimeout, f.box.Link().Thaw) // one that was not frozen, or has ended, needs none
}

func (f *frozenFiles) CopyTo(ctx context.Context, to machine.Machine, withSharedMemory bool) (machine.Copied, error) {
	copied := machine.Copied{IsInexact: !f.canMirror}
	next, err := to.(*box).freeze(ctx)
	if err != nil {
		return copied, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, copyTimeout, errors.New("copying the files took more than "+copyTimeout.String()))
	defer cancel()
	source, target := remote.New(f.box.Link(), link.KernelSpec{}), remote.New(to.Link(), link.KernelSpec{})
	for _, command := range next.commands {
		switch {
		case command.Exit != nil:
		case slices.ContainsFunc(f.commands, func(c link.Command) bool { return c.ID == command.ID && c.Exit == nil }):
			copied.Revived = append(copied.Revived, command)
		default:
			if err := target.Forget(ctx, command.ID); err != nil {
				return copied, err
			}
		}
	}
	paths := slices.DeleteFunc(slices.Clone(f.paths), func(path link.Path) bool { return path == sandbox.SharedMemory && !withSharedMemory })
	if f.canMirror && next.canMirror {
		err = remote.Mirror(ctx, f.box.Link(), to.Link(), paths)
	} else {
		next.Thaw(ctx)
		err = remote.Copy(ctx, source, target, paths)
	}
	if err == nil && next.canMirror {
		err = machine.WhileAlive(ctx, to, machine.AnswerTimeout, to.Link().Thaw)
	}
	return copied, err
}
