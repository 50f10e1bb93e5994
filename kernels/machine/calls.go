package machine

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/sandbox/link"
)

const (
	// BootTimeout bounds all of getting a machine with a kernel.
	BootTimeout = 5 * time.Minute
	// AnswerTimeout bounds one call to a guest.
	AnswerTimeout = time.Minute
	// SaveTimeout bounds a snapshot, during which the guest is silent.
	SaveTimeout = 9 * time.Minute
)

// ErrBootTimeout is the cause at BootTimeout.
var ErrBootTimeout = fmt.Errorf("the kernel was not ready within %s", BootTimeout)

// NewID names a machine, a snapshot or a numbering of the link.
func NewID() string { return strings.ToLower(rand.Text()[:20]) }

// NewCursor begins a new numbering of a guest's messages.
func NewCursor() link.Cursor { return link.Cursor{Epoch: NewID()} }

// IsRunning is false for nil too.
func IsRunning(m Machine) bool { return m != nil && m.Err() == nil }

// WhileAlive runs call with a context that ends with the machine or the timeout.
func WhileAlive(ctx context.Context, m Machine, timeout time.Duration, call func(context.Context) error) error {
	ctx, stop := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("the sandbox did not answer within %s", timeout))
	defer stop()
	alive, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-m.Done():
			cancel()
		case <-alive.Done():
		}
	}()
	err := call(alive)
	if err != nil && m.Err() != nil {
		return m.Err()
	}
	return err
}

// StartKernel ends a machine's processes, and starts the image's kernel, if it has one, among its files.
func StartKernel(ctx context.Context, m Machine, spec Spec) error {
	if !spec.Image.HasKernel() && spec.Image.RootFS == "" { // it must not pass for one that has no kernel
		return fmt.Errorf("the image %s is missing", spec.Image.ID)
	}
	return WhileAlive(ctx, m, 2*AnswerTimeout, func(ctx context.Context) error { return m.Link().StartKernel(ctx, spec.Kernel()) })
}

// Attach asks for a machine's messages after the cursor.
func Attach(ctx context.Context, m Machine, at link.Cursor, timeout time.Duration) (Ready, error) {
	ready := Ready{Machine: m, Cursor: at}
	err := WhileAlive(ctx, m, timeout, func(ctx context.Context) (err error) {
		ready.Attachment, err = m.Link().Attach(ctx, at)
		return err
	})
	return ready, err
}

// An ExtensionError is a refusal by Cellblock's code inside the kernel.
type ExtensionError struct {
	Name  string `json:"ename"`
	Value string `json:"evalue"`
}

func (e *ExtensionError) Error() string { return e.Name + ": " + e.Value }

// AskExtension calls an operation of the kernel-side Python.
func AskExtension(ctx context.Context, m Machine, op string, arguments any) (reply *wire.Message, err error) {
	content, err := json.Marshal(arguments)
	if err != nil {
		return nil, err
	}
	if err := WhileAlive(ctx, m, 2*AnswerTimeout, func(ctx context.Context) error {
		reply, err = m.Link().Ask(ctx, "cellblock_request", wire.Edit(content, map[string]any{"op": op}))
		return err
	}); err != nil {
		return nil, err
	}
	if wire.Text(reply.Content, "status") != "ok" {
		return nil, &ExtensionError{Truncate(wire.Text(reply.Content, "ename"), 100), Truncate(wire.Text(reply.Content, "evalue"), 1000)}
	}
	return reply, nil
}

// A Renewal makes a restored kernel differ from its clones.
type Renewal struct {
	Reseed bool `json:"reseed"`
	// IsTemplate says that no cell has run, so that the kernel needn't search for generators.
	IsTemplate bool `json:"template,omitempty"`
	// Session is kept in the kernel's headers, so JupyterLab sees no restart.
	Session string `json:"session,omitempty"`
}

// Renew needs a kernel with the extension, as Activate does.
func Renew(ctx context.Context, m Machine, how Renewal) error {
	_, err := AskExtension(ctx, m, "renew", how)
	return err
}

// Activate gives a running kernel more variables, and a working directory unless dir is empty.
func Activate(ctx context.Context, m Machine, env map[string]string, dir string) error {
	if len(env) == 0 && dir == "" {
		return nil
	}
	arguments := struct {
		Env map[string]string `json:"env"` // never null
		Dir string            `json:"dir,omitempty"`
	}{map[string]string{}, dir}
	maps.Copy(arguments.Env, env)
	_, err := AskExtension(ctx, m, "activate", arguments)
	return err
}

// Truncate bounds a text that comes from a machine.
func Truncate(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}
