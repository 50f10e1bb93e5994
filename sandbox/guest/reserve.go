package guest

import (
	"os"
	"syscall"
)

const (
	reservePath = runDir + "/reserve"
	// startingRoom is more than a kernel writes until it runs its first cell.
	startingRoom = 128 << 10
	diskReserve  = 4 * startingRoom
)

// leaveStartingRoom lets a kernel restart on a disk that the user has filled. It
// holds some of the disk back while there is room, and gives it up when there isn't.
func leaveStartingRoom() error {
	if err := os.MkdirAll(runDir, 0o755); err != nil {
		return err
	}
	file, err := os.OpenFile(reservePath, os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	var disk syscall.Statfs_t
	if err := syscall.Statfs(runDir, &disk); err != nil {
		return err
	}
	size := min(max(info.Size()+int64(disk.Bavail)*disk.Bsize-startingRoom, 0), diskReserve)
	if size <= info.Size() {
		return file.Truncate(size)
	}
	return syscall.Fallocate(int(file.Fd()), 0, 0, size)
}
