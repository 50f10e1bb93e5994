package sentry

import (
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
)

// OpenFiles is the set of files that any task has a descriptor of. All tasks must be stopped.
func OpenFiles(k *kernel.Kernel) map[*vfs.FileDescription]bool {
	tables, open := map[*kernel.FDTable]bool{}, map[*vfs.FileDescription]bool{}
	for _, t := range k.TaskSet().Root.Tasks() {
		t.WithMuLocked(func(t *kernel.Task) { tables[t.FDTable()] = true })
	}
	delete(tables, nil)
	for table := range tables {
		table.ForEach(context.Background(), func(_ int32, file *vfs.FileDescription, _ kernel.FDFlags) bool {
			open[file] = true
			return true
		})
	}
	return open
}
