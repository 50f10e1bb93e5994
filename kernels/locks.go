package kernels

import (
	"regexp"

	"github.com/cellblock/cellblock/internal/wire"
)

// lockWords are in a traceback of Python's own calls, and in the errors of HDF5 and DuckDB.
var lockWords = regexp.MustCompile(`flock|lockf|SETLK|lock (on )?file`)

// tellOfLocks passes on what the sandbox says of file locks in its workspace.
func (k *Kernel) tellOfLocks() {
	if k.box != nil {
		for _, text := range k.box.Notices() {
			k.tell(text)
		}
	}
}

// isAboutALock tells a busy lock's EAGAIN from that of the limit on processes.
func isAboutALock(m *wire.Message) bool { return lockWords.Match(m.Content) }
