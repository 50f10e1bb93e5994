package kernels

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/cellblock/cellblock/internal/refusal"
)

// spareDiskBytes is the free space under which a disk counts as full. Something is
// usually freed between a write that fails and the look at its disk.
const spareDiskBytes = 8 << 20

// lacksRoom asks only for a disk's counters, which is quick enough under a session's lock.
func lacksRoom(dir string, bytes int64) bool {
	var disk unix.Statfs_t
	return unix.Statfs(dir, &disk) == nil && disk.Blocks > 0 && disk.Bavail*uint64(disk.Bsize) < uint64(bytes+spareDiskBytes)
}

// sandboxesLackRoom is about the disk that holds sessions' private files.
func (m *Manager) sandboxesLackRoom(bytes int64) bool {
	free, total := m.cfg.Machines.Disk()
	return total > 0 && free < bytes+spareDiskBytes
}

// fullDisk names the host's disk that has no room for bytes more of a session's files,
// if there is one. Inside the sandbox that looks just like the session's own limit.
func (m *Manager) fullDisk(tenant, workspace string, bytes int64) string {
	if m.sandboxesLackRoom(bytes) {
		return "the gateway's data disk"
	}
	if workspace != "" && m.cfg.Workspaces != nil {
		if dir, err := m.cfg.Workspaces.Path(tenant, workspace); err == nil && lacksRoom(dir, bytes) {
			return "the disk that holds the workspace"
		}
	}
	return ""
}

// printFullDisk reports whether a disk of the host is why a write found no space.
func (k *Kernel) printFullDisk() bool {
	disk := k.m.fullDisk(k.tenant, k.record.Workspace, 0)
	if disk != "" && k.printOnce("There is no room because "+disk+" is full. That is no limit of the session's; the gateway's operator must free some space.") {
		k.m.cfg.Log.Warn("a session's write failed: "+disk+" is full", "session", k.id, "data_dir", k.m.cfg.DataDir)
	}
	return disk != ""
}

// blameDisk explains the failure of a start, which on a full disk takes many forms.
func (m *Manager) blameDisk(err error) error {
	if err == nil || errors.Is(err, ErrStorage) || (!refusal.IsDiskFull(err) && (refusal.Is(err) || !m.sandboxesLackRoom(0))) {
		return err
	}
	m.cfg.Log.Warn("a session is refused: the data disk is full", "data_dir", m.cfg.DataDir, "error", err)
	return Refuse(ErrStorage, "the gateway's data disk is full, so no session can be started and recorded")
}
