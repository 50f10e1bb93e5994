package kernels

import (
	"context"
	"fmt"

	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/sandbox"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/session"
)

// bootRestarted gets a clean kernel with the record's limits, and keeps the user's files.
// Without a running sandbox, those are the files of last, which may be nil.
func (m *Manager) bootRestarted(ctx context.Context, image images.Image, record session.Record, old *sandbox.Sandbox, last *session.Checkpoint) (*machine, error) {
	files, lost := secure(ctx, old)
	if files == nil && last != nil {
		box, err := m.restoreFor(ctx, record, last.Snapshot)
		if isPassing(err) {
			return nil, err
		} else if lost = err; err == nil {
			if files, lost = secure(ctx, box); files == nil {
				m.destroy(box)
			}
		}
	} else if old == nil {
		lost = nil // there were none
	}
	got, err := m.bootClean(ctx, image, record, files)
	if files != nil && files.box != old && (err != nil || got.box != files.box) {
		m.destroy(files.box)
	}
	if err == nil {
		if got.isOwned = got.box == old; files == nil {
			got.filesLost = lost
		} else if old != nil && files.box != old {
			got.notices = append(got.notices, "The session's sandbox was lost as it restarted. "+describeFilesLost(record, last))
		}
	}
	return got, err
}

// bootClean gets a clean kernel beside the files, if there are any. It starts after them where
// it can, so that it finds the packages among them. After an error they are where they were.
func (m *Manager) bootClean(ctx context.Context, image images.Image, record session.Record, files *remains) (*machine, error) {
	if files == nil || !files.hasFiles(ctx) {
		return m.bootFresh(ctx, image, record)
	}
	var notices []string
	if spec := m.sandboxSpec(image.RootFS, shapeOf(record)); spec != files.box.Spec() {
		got, err := m.restartElsewhere(ctx, image, record, files)
		if err == nil {
			return got, nil
		}
		m.cfg.Log.Warn("a session restarts in its old sandbox", "session", record.ID, "error", err)
		if spec.Limits != files.box.Spec().Limits {
			notices = append(notices, fmt.Sprintf("The session keeps its earlier limits, since it could not restart with its files under the new ones: %v", err))
		}
	}
	m.flush() // see giveUpKernel
	got, startErr := m.startIn(ctx, files.box, kernelSpec(image, record))
	if startErr == nil {
		got.notices = notices
		return got, nil
	}
	// The cause is often the files themselves, such as a random.py that hides the standard one.
	got, err := m.bootFresh(ctx, image, record)
	if err != nil {
		return nil, err
	}
	return m.finishing(got.box, func() (*machine, error) {
		files, err := secure(ctx, files.box)
		if err != nil {
			got.filesLost = startErr
			return got, nil
		}
		got.hasOldFiles = true
		got.notices = []string{fmt.Sprintf("The kernel could not start among the session's files, so it was started first, and they were then put back. All are kept. The cause: %v", startErr)}
		_, err = files.moveTo(ctx, got.box)
		return got, err
	})
}

// restartElsewhere moves the files, since a sandbox keeps the limits and the gVisor that it began with.
func (m *Manager) restartElsewhere(ctx context.Context, image images.Image, record session.Record, files *remains) (*machine, error) {
	folders, err := m.folders(record)
	if err != nil {
		return nil, err
	}
	done, err := m.waitToStart(ctx)
	if err != nil {
		return nil, err
	}
	box, err := m.cfg.Host.Start(ctx, newID(), m.sandboxSpec(image.RootFS, shapeOf(record)), folders...)
	if done(); err != nil {
		return nil, err
	}
	return m.finishing(box, func() (*machine, error) {
		if _, err := files.moveTo(ctx, box); err != nil {
			return nil, err
		}
		return m.startIn(ctx, box, kernelSpec(image, record))
	})
}

// startIn ends a sandbox's processes, and starts a kernel among its files.
func (m *Manager) startIn(ctx context.Context, box *sandbox.Sandbox, spec link.KernelSpec) (*machine, error) {
	if err := whileAlive(ctx, box, 2*answerTimeout, func(ctx context.Context) error { return box.Link().StartKernel(ctx, spec) }); err != nil {
		return nil, err
	}
	got, err := m.attach(ctx, box, link.Cursor{Epoch: newID()})
	if err == nil {
		got.hasOldFiles = true
	}
	return got, err
}
