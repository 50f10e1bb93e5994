package kernels

import (
	"testing"

	"github.com/cellblock/cellblock/internal/blob"
	"github.com/cellblock/cellblock/kernels/cells"
	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/session"
	"github.com/cellblock/cellblock/session/embedded"
)

func openBook(t *testing.T) *session.Book {
	t.Helper()
	store, err := embedded.Open(t.TempDir() + "/store.db")
	if err != nil {
		t.Fatal(err)
	}
	blobs, err := blob.OpenDir(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	book, err := session.OpenBook(t.Context(), t.TempDir(), store, blobs, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = book.Close() })
	return book
}

func TestTheQueueWaitsForAnAskButNotForFileAccess(t *testing.T) {
	m := &Manager{cfg: Config{Book: openBook(t), Cluster: SingleNode{}}}
	for _, isUrgent := range []bool{false, true} {
		k := &Kernel{m: m, tasks: tasks{ctx: t.Context()}, phase: live, sandbox: sandbox{machine: struct{ machine.Machine }{}}}
		_, release, err := k.use(t.Context(), cells.Job{NeedsKernel: true, IsUrgent: isUrgent})
		if err != nil {
			t.Fatal(err)
		}
		hasStarted := false
		if err := k.step(func() { _ = k.cells.AddJob(&cells.Job{Start: func() { hasStarted = true }}) }); err != nil || hasStarted != isUrgent {
			t.Errorf("urgent %v: the next job has started: %v (%v)", isUrgent, hasStarted, err)
		}
		if release(); !hasStarted {
			t.Errorf("urgent %v: the next job still waits after the release", isUrgent)
		}
	}
}
