package locks

import (
	stdcontext "context"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/state"

	"github.com/cellblock/cellblock/sandbox/sentry"
)

// Marks that are not of a file's contents.
const (
	lost       = "lost"
	unreadable = "unreadable"
	deleted    = "deleted" // by the sandbox, so the checkpoint has its bytes
)

// A ledger is all that a checkpoint gets from this package, besides the watchers.
// The locks themselves are in gVisor's tables.
type ledger struct {
	kernel *kernel.Kernel
	// marks, of the locked files and their companions, is set only from a restore until the first task runs.
	marks   map[*vfs.FileDescription]string
	revived sync.Once
}

var addLedger sync.Once

func keepInCheckpoints(k *kernel.Kernel) {
	addLedger.Do(func() { k.AddStateToCheckpoint("cellblock/locks", &ledger{kernel: k}) })
}

func registerState() {
	state.Register((*ledger)(nil))
	state.Register((*watcher)(nil))
}

func (*watcher) StateTypeName() string                            { return "cellblock/locks.watcher" }
func (*watcher) StateFields() []string                            { return []string{"table"} }
func (w *watcher) StateSave(to state.Sink)                        { to.Save(0, &w.table) }
func (w *watcher) StateLoad(_ stdcontext.Context, s state.Source) { s.Load(0, &w.table) }

func (*ledger) StateTypeName() string { return "cellblock/locks.ledger" }
func (*ledger) StateFields() []string { return []string{"kernel", "marks"} }

func (l *ledger) StateSave(to state.Sink) {
	marks := l.marks
	if marks == nil {
		marks = markFiles(l.kernel)
	}
	to.Save(0, &l.kernel)
	to.SaveValue(1, marks)
}

func (l *ledger) StateLoad(_ stdcontext.Context, from state.Source) {
	from.Load(0, &l.kernel)
	from.LoadValue(1, new(map[*vfs.FileDescription]string), func(marks any) { l.marks = marks.(map[*vfs.FileDescription]string) })
	from.AfterLoad(func() {
		addLedger.Do(func() {})
		// The gofer is not connected yet. Each task does its work before it runs any code.
		for _, t := range l.kernel.TaskSet().Root.Tasks() {
			t.RegisterWork(l)
		}
	})
}

// TaskWork implements kernel.TaskWorker.
func (l *ledger) TaskWork(t *kernel.Task) {
	l.revived.Do(func() {
		revive(t, l.marks)
		l.marks = nil
	})
}

// markFiles runs while all tasks are stopped.
func markFiles(k *kernel.Kernel) map[*vfs.FileDescription]string {
	marks, open, locked := map[*vfs.FileDescription]string{}, map[*vfs.FileDescription]bool{}, map[*vfs.FileDescription]bool{}
	mu.Lock()
	for file, c := range claims {
		if marks[file] = lost; !c.isVoid {
			marks[file] = c.files[slices.IndexFunc(c.files, func(f claimedFile) bool { return f.file == file })].mark
		}
	}
	for _, m := range mirrors {
		if len(m.spans) > 0 && m.claim == nil {
			maps.Copy(locked, m.users)
		}
	}
	mu.Unlock()
	if len(locked) > 0 {
		open = sentry.OpenFiles(k)
		maps.DeleteFunc(open, func(file *vfs.FileDescription, _ bool) bool {
			return !isShared(file) || fileType(file) != linux.S_IFREG
		})
		maps.Copy(open, locked) // a mapping may be all that keeps one open
	}
	maps.DeleteFunc(open, func(file *vfs.FileDescription, _ bool) bool { return marks[file] != "" || isClosed(file) })
	for _, family := range families(slices.Collect(maps.Keys(open)), pathOf) {
		if slices.ContainsFunc(family, func(file *vfs.FileDescription) bool { return locked[file] }) {
			for _, file := range family {
				marks[file] = markFile(file)
			}
		}
	}
	maps.DeleteFunc(marks, func(file *vfs.FileDescription, _ string) bool { return isClosed(file) })
	return marks
}

func markFile(file *vfs.FileDescription) string {
	if file.Dentry().IsDead() {
		return deleted
	}
	fd, err := reopen(file, unix.O_RDONLY)
	if err != nil {
		return unreadable
	}
	defer unix.Close(fd)
	return markOf(fd)
}

const separators = ".-"

// families puts each file with its companions, whose names go on from its own after a
// dot or a dash: a.db has a.db-wal and a.db.lock. A lock on one often stands for all.
func families[File any](files []File, pathOf func(File) string) map[string][]File {
	byPath, byHead := map[string][]File{}, map[string][]File{}
	for _, file := range files {
		byPath[pathOf(file)] = append(byPath[pathOf(file)], file)
	}
	for whole, same := range byPath {
		head := whole
		for end := len(whole) - len(path.Base(whole)) + 1; end < len(whole); end++ {
			if strings.ContainsRune(separators, rune(whole[end])) && byPath[whole[:end]] != nil {
				head = whole[:end]
				break
			}
		}
		byHead[head] = append(byHead[head], same...)
	}
	return byHead
}
