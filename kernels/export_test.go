package kernels

import (
	"context"
	"fmt"

	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/sandbox/link"
)

func nameTransition(from, to phase) string { return fmt.Sprintf("%v to %v", from, to) }

// Transitions names each one of the table.
func Transitions() (names []string) {
	for from, next := range transitions {
		for _, to := range next {
			names = append(names, nameTransition(from, to))
		}
	}
	return names
}

// OnTransition has take called, under a session's lock, with the name of each that it takes.
func (c *Config) OnTransition(take func(name string)) {
	c.onTransition = func(from, to phase) { take(nameTransition(from, to)) }
}

// NoteUpload is what the files API tells a session, whose fake guest has no such API.
func (k *Kernel) NoteUpload(path string) { actionLog{k}.ChangedFile("the upload of", link.Path(path)) }

// ForkBefore starts one copy of the state before an execution.
func (k *Kernel) ForkBefore(ctx context.Context, number uint64) (*Kernel, error) {
	from, err := k.sourceBefore(ctx, number)
	if err != nil {
		return nil, err
	}
	defer from.release()
	fork, err := k.m.startCopy(ctx, inherit(k.m.newRecord(k.tenant), from), from, ForkOptions{})
	if err == nil {
		err = k.m.list(fork)
	}
	return fork, err
}

// RegisterUnborn stops a creation in the instant before its first boot.
func (m *Manager) RegisterUnborn(tenant string) (*Kernel, error) {
	k := newKernel(m, m.newRecord(tenant), images.Image{})
	return k, m.register(k)
}
