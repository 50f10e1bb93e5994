package snapshot

import (
	"errors"
	"fmt"
	"io"
	"syscall"

	"github.com/cellblock/cellblock/internal/refusal"
)

// Errors to match with errors.Is.
var (
	ErrNotFound    = errors.New("no such snapshot")
	ErrExists      = errors.New("a snapshot with this id exists")
	ErrDamaged     = errors.New("stored data is damaged")
	ErrNewerFormat = errors.New("written by a newer Cellblock")
	ErrQuota       = errors.New("over the snapshot quota")
	ErrDiskFull    = errors.New("the gateway's data disk is full")
	ErrClosed      = errors.New("the snapshot store is closed")
)

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(format, args...))
}

// readError tells lost data from a passing failure, such as too many open
// files, for which nobody should give up a snapshot.
func readError(name string, err error) error {
	if errors.Is(err, syscall.ENOENT) {
		return damaged("%s is missing", name)
	}
	for _, loss := range []error{
		io.EOF, syscall.ENOTDIR, syscall.EISDIR, syscall.EIO, syscall.EBADMSG, syscall.EUCLEAN,
	} {
		if errors.Is(err, loss) {
			return damaged("reading %s: %v", name, err)
		}
	}
	return err
}

// writeError explains a full disk. Call it before removing partial, the folder
// that was being written.
func (s *Store) writeError(partial string, err error) error {
	if !refusal.IsDiskFull(err) || errors.Is(err, ErrDiskFull) {
		return err
	}
	figures := fmt.Sprintf("%s written, %s in other snapshots", formatBytes(treeSize(partial)), formatBytes(s.Usage()))
	if free, total := s.Disk(); total > 0 {
		figures += fmt.Sprintf(", %s free", formatBytes(free))
	}
	return fmt.Errorf("%w (%s): %w", ErrDiskFull, figures, err)
}

func formatBytes(n int64) string {
	if n < 1024 {
		return fmt.Sprintf("%d B", n)
	}
	value, unit := float64(n)/1024, 0
	for ; value >= 1024; unit++ {
		value /= 1024
	}
	return fmt.Sprintf("%.1f %ciB", value, "KMGTPE"[unit])
}
