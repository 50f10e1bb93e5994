package kernels

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/sandbox/remote"
	"github.com/cellblock/cellblock/session"
)

// This file is what an image asks of its sessions: a start command, or to do without a kernel.

// startupSpec is machineSpec for a machine whose start command is yet to run.
func (m *Manager) startupSpec(image images.Image, record session.Record) machine.Spec {
	spec := machineSpec(image, record)
	if image.Start != "" || image.Ready != "" {
		spec.Startup = machine.Startup{
			IsDue: true, Tenant: record.Tenant, HasNetwork: len(record.Network.Allow) > 0 || record.Recording != "",
			// Root reads files that the session's code can change, so it takes sudo.
			AsRoot: image.User == RootAccount && record.Sudo && m.checkRoot(record) == nil,
		}
	}
	return spec
}

// finishBoot gives a machine the session's network, and then its start command if that is due. It
// runs without the lock. The machine is of use even after an error.
func (k *Kernel) finishBoot(ctx context.Context, got *booted, record session.Record) error {
	box := got.Machine
	if err := machine.WhileAlive(ctx, box, machine.AnswerTimeout, func(ctx context.Context) error { return k.network.Attach(ctx, box.Link()) }); err != nil {
		k.m.cfg.Log.Warn("a session's network is not fully set up", "session", k.id, "error", err)
	}
	if !got.needsStart {
		return nil
	}
	spec := k.m.startupSpec(k.image, record)
	if !spec.Startup.IsDue {
		return nil
	}
	err := machine.WhileAlive(ctx, box, machine.BootTimeout, func(ctx context.Context) error {
		return remote.New(box.Link(), spec.StartCommand()).RunStartup(ctx, k.image.Start, k.image.Ready)
	})
	switch _, isOwnFault := errors.AsType[*remote.StartupError](err); {
	case err == nil:
		return nil
	case !isOwnFault:
		return fmt.Errorf("the image's start command was cut short: %w", err)
	case k.image.User == RootAccount && !spec.Startup.AsRoot:
		return Refuse(ErrConflict, "%v\nThe image asks for root, which needs a session with sudo, so it ran as the session's user.", err)
	}
	return Refuse(ErrConflict, "%v", err)
}

// hasStartFailed says that the latest start command among these was killed, or ended in an error.
func hasStartFailed(commands []link.Command) bool {
	for _, command := range slices.Backward(commands) {
		if command.Tag == remote.StartTag {
			return command.Exit != nil && command.Exit.Code != 0
		}
	}
	return false
}

// checkHasKernel refuses what only a kernel could answer. It needs no lock.
func (k *Kernel) checkHasKernel() error {
	// An image that is missing has no ID, and its session says so in its own words.
	if k.image.HasKernel() || k.image.ID == "" {
		return nil
	}
	return Refuse(ErrConflict, "the image %q has no kernel, so it runs no cells; use its commands, files and ports", k.image.Name)
}

// makeDir does what a kernel would have done as it started.
func makeDir(ctx context.Context, box machine.Machine, spec machine.Spec) error {
	if spec.Image.HasKernel() || spec.Dir == "" {
		return nil
	}
	_, _, err := remote.New(box.Link(), link.KernelSpec{Limits: spec.Rlimits()}).Mkdir(ctx, spec.Dir)
	if remote.CauseOf(err) != "" {
		return Refuse(ErrInvalid, "the working directory can't be made: %v", err)
	}
	return err
}

// firstDir is the Dir of a new session's record. The image's folder gives way to a named workspace,
// and to WorkDir in a session for one request, whose files come and go there.
func firstDir(record session.Record, image images.Image, o Options) string {
	if o.Dir != "" || o.Workspace != "" || o.Repeat != nil || o.IsTemporary || image.WorkDir == WorkDir {
		return record.Dir
	}
	return image.WorkDir
}

// Preview gives the image and the Dir that a new session would have.
func (m *Manager) Preview(tenant, name string, hasWorkspace bool) (image images.Image, dir string, err error) {
	from, err := m.holdOrigin(Options{Tenant: tenant, Name: name})
	switch {
	case err != nil || (from.published == nil && hasWorkspace):
		return from.image, "", err
	case from.published == nil:
		return from.image, from.image.WorkDir, nil
	}
	defer from.release()
	image, err = m.outlineImage(tenant, from.published.Image)
	return image, from.published.Dir, err
}

// Image is the one that the session runs.
func (k *Kernel) Image() images.Image { return k.image }
