package kernels

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/sandbox"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/session"
)

const (
	bootTimeout   = 5 * time.Minute
	answerTimeout = time.Minute
)

var (
	errBootTimeout  = fmt.Errorf("the kernel was not ready within %s", bootTimeout)
	errHalfReplaced = errors.New("it had died or was restarting when the gateway stopped")
)

// A machine is a sandbox with a kernel that answers.
type machine struct {
	box        *sandbox.Sandbox
	attachment *link.Attachment
	cursor     link.Cursor
	variables  []session.Variable
	// isOwned marks a sandbox that the session had already.
	isOwned bool
	// hasOldFiles marks a clean kernel beside files that no snapshot of it holds.
	hasOldFiles bool
	// filesLost is why a restart that should have kept the files did not.
	filesLost error
	// changes are of the host files that a restored kernel had in use.
	changes []sandbox.FileChange
	// notices are for the session's next cell.
	notices []string
}

type bootFunc func(context.Context) (*machine, error)

// A renewal makes a restored kernel differ from its clones.
type renewal struct {
	Reseed bool `json:"reseed"`
	// IsTemplate says that no cell has run, so that the kernel needn't search for generators.
	IsTemplate bool `json:"template,omitempty"`
	// Session is kept in the kernel's headers, so JupyterLab sees no restart.
	Session string `json:"session,omitempty"`
}

func newID() string { return strings.ToLower(rand.Text()[:20]) }

func cursorOf(record session.Record) link.Cursor {
	return link.Cursor{Epoch: record.LinkEpoch, Received: record.LinkReceived}
}

// bootFresh gets a new sandbox: warm, from a template, or else cold.
func (m *Manager) bootFresh(ctx context.Context, image images.Image, record session.Record) (*machine, error) {
	folders, err := m.folders(record)
	if err != nil {
		return nil, err
	}
	if canUseTemplate(image, record) {
		got, err := m.templates.take(ctx, image, shapeOf(record), folders)
		if err == nil {
			return m.finishing(got.box, func() (*machine, error) { return got, activate(ctx, got.box, record.Env, record.Dir) })
		}
		if ctx.Err() != nil {
			return nil, err
		}
		m.cfg.Log.Warn("no template, so a kernel starts cold", "image", image.Name, "error", err)
	}
	box, err := m.startCold(ctx, m.sandboxSpec(image.RootFS, shapeOf(record)), kernelSpec(image, record), folders)
	if err != nil {
		return nil, err
	}
	return m.finishing(box, func() (*machine, error) { return m.attach(ctx, box, link.Cursor{Epoch: newID()}) })
}

// bootCheckpoint restores a snapshot as a new timeline.
func (m *Manager) bootCheckpoint(ctx context.Context, image images.Image, record session.Record, point session.Checkpoint, how renewal) (*machine, error) {
	return m.bootSnapshot(ctx, record, point.Snapshot, link.Cursor{Epoch: newID()}, func(box *sandbox.Sandbox) error { return renew(ctx, image, box, how) })
}

func renew(ctx context.Context, image images.Image, box *sandbox.Sandbox, how renewal) (err error) {
	if image.Extension {
		_, err = askExtension(ctx, box, "renew", how)
	}
	return err
}

// bootAsleep restores a sleeping session, which goes on as if it never stopped.
// Without a link to go on with, it was put back to a checkpoint when its node was lost.
func (m *Manager) bootAsleep(ctx context.Context, image images.Image, record session.Record) (*machine, error) {
	if record.LinkEpoch == "" {
		return m.bootCheckpoint(ctx, image, record, *record.Asleep, renewal{})
	}
	return m.bootSnapshot(ctx, record, record.Asleep.Snapshot, cursorOf(record), func(*sandbox.Sandbox) error { return nil })
}

func (m *Manager) bootSnapshot(ctx context.Context, record session.Record, id string, at link.Cursor, prepare func(*sandbox.Sandbox) error) (*machine, error) {
	box, err := m.restoreFor(ctx, record, id)
	if err != nil {
		return nil, err
	}
	return m.bootRestored(ctx, box, id, at, prepare)
}

func (m *Manager) bootRestored(ctx context.Context, box *sandbox.Sandbox, id string, at link.Cursor, prepare func(*sandbox.Sandbox) error) (*machine, error) {
	info, _ := m.cfg.Snapshots.Get(id) // it was just restored
	changes := box.FileChanges(info.Created)
	return m.finishing(box, func() (*machine, error) {
		if err := prepare(box); err != nil {
			return nil, err
		}
		got, err := m.attach(ctx, box, at)
		if err == nil {
			got.changes = changes
			got.variables, err = m.snapshotVariables(id)
		}
		return got, err
	})
}

func (m *Manager) bootAdopted(ctx context.Context, box *sandbox.Sandbox, record session.Record) (*machine, error) {
	if box == nil {
		return nil, link.ErrClosed
	}
	if record.LinkEpoch == "" {
		return nil, errHalfReplaced
	}
	// It is silent until it has written any checkpoint that the last gateway asked for.
	got, err := attachWithin(ctx, bootTimeout, box, cursorOf(record))
	if err != nil {
		return nil, err
	}
	got.isOwned = true
	for { // a store that has just failed must not cost the session its kernel
		if got.variables, err = m.cfg.Book.Variables(ctx, record.ID); err == nil || ctx.Err() != nil {
			return got, nil
		}
		time.Sleep(200 * time.Millisecond)
	}
}

// finishing destroys a new sandbox if the rest of its boot fails.
func (m *Manager) finishing(box *sandbox.Sandbox, rest func() (*machine, error)) (*machine, error) {
	got, err := rest()
	if err != nil {
		m.destroy(box)
		return nil, err
	}
	return got, nil
}

func (m *Manager) startCold(ctx context.Context, spec sandbox.Spec, kernel link.KernelSpec, folders []sandbox.Folder) (*sandbox.Sandbox, error) {
	done, err := m.waitToStart(ctx)
	if err != nil {
		return nil, err
	}
	defer done()
	box, err := m.cfg.Host.Start(ctx, newID(), spec, folders...)
	if err != nil {
		return nil, fmt.Errorf("start a sandbox: %w", err)
	}
	if err := whileAlive(ctx, box, 2*answerTimeout, func(ctx context.Context) error {
		return box.Link().StartKernel(ctx, kernel)
	}); err != nil {
		m.destroy(box)
		return nil, err
	}
	return box, nil
}

// waitToStart keeps a burst of starts from making every one of them slow.
func (m *Manager) waitToStart(ctx context.Context) (done func(), err error) {
	select {
	case m.starts <- struct{}{}:
		return func() { <-m.starts }, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (m *Manager) attach(ctx context.Context, box *sandbox.Sandbox, at link.Cursor) (*machine, error) {
	return attachWithin(ctx, answerTimeout, box, at)
}

func attachWithin(ctx context.Context, timeout time.Duration, box *sandbox.Sandbox, at link.Cursor) (*machine, error) {
	got := &machine{box: box, cursor: at}
	if err := whileAlive(ctx, box, timeout, func(ctx context.Context) (err error) {
		got.attachment, err = box.Link().Attach(ctx, at)
		return err
	}); err != nil {
		return nil, err
	}
	return got, nil
}

func (m *Manager) destroy(box *sandbox.Sandbox) {
	m.flushAudit()
	if err := box.Destroy(); err != nil {
		m.cfg.Log.Error("a sandbox was not fully removed", "sandbox", box.ID(), "error", err)
	}
}

// whileAlive runs call with a context that ends with the sandbox or the timeout.
func whileAlive(ctx context.Context, box *sandbox.Sandbox, timeout time.Duration, call func(context.Context) error) error {
	ctx, stop := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("the sandbox did not answer within %s", timeout))
	defer stop()
	alive, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-box.Done():
			cancel()
		case <-alive.Done():
		}
	}()
	err := call(alive)
	switch {
	case err == nil || !hasEnded(box):
		return err
	case box.Death().OutOfMemory:
		return errors.New("the sandbox ran out of memory")
	}
	return fmt.Errorf("the sandbox ended: %s", box.Death().Detail)
}

func activate(ctx context.Context, box *sandbox.Sandbox, env map[string]string, dir string) error {
	if len(env) == 0 && dir == "" {
		return nil
	}
	_, err := askExtension(ctx, box, "activate", struct {
		Env map[string]string `json:"env"`
		Dir string            `json:"dir,omitempty"`
	}{mergeMaps(env), dir})
	if refused := (*ExtensionError)(nil); errors.As(err, &refused) {
		return Refuse(ErrInvalid, "the environment or working directory can't be applied: %s", refused.Value)
	}
	return err
}

// An ExtensionError is a refusal by Cellblock's code inside the kernel.
type ExtensionError struct {
	Name  string `json:"ename"`
	Value string `json:"evalue"`
}

func (e *ExtensionError) Error() string { return e.Name + ": " + e.Value }

// askExtension calls an operation of the kernel-side Python.
func askExtension(ctx context.Context, box *sandbox.Sandbox, op string, arguments any) (reply *wire.Message, err error) {
	content, err := json.Marshal(arguments)
	if err != nil {
		return nil, err
	}
	if err := whileAlive(ctx, box, 2*answerTimeout, func(ctx context.Context) error {
		reply, err = box.Link().Ask(ctx, "cellblock_request", wire.Edit(content, map[string]any{"op": op}))
		return err
	}); err != nil {
		return nil, err
	}
	if wire.Text(reply.Content, "status") != "ok" {
		return nil, &ExtensionError{truncate(wire.Text(reply.Content, "ename"), 100), truncate(wire.Text(reply.Content, "evalue"), 1000)}
	}
	return reply, nil
}
