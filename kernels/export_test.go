package kernels

import (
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

// RegisterUnborn stops a creation in the instant before its first boot.
func (m *Manager) RegisterUnborn(tenant string) (*Kernel, error) {
	k := newKernel(m, m.newRecord(tenant), images.Image{})
	return k, m.register(k)
}
