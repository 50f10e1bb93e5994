package guest

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"
)

const (
	userID  = 1000
	homeDir = "/home/user"
	workDir = "/workspace"
	runDir  = "/run/cellblock"
)

// caches are written by kernels and libraries themselves, and can be made again.
var caches = []string{
	homeDir + "/.cache", homeDir + "/.ipython", homeDir + "/.config/matplotlib", homeDir + "/.local/share/jupyter",
}

// bootTime tells the user's files from those that came with the image.
var bootTime = time.Now()

func makeUserFolders() error {
	syscall.Umask(0o022)
	for _, dir := range []string{homeDir, workDir} {
		if err := errors.Join(os.MkdirAll(dir, 0o755), os.Chown(dir, userID, userID)); err != nil {
			return fmt.Errorf("prepare %s: %w", dir, err)
		}
	}
	return nil
}

// hasUserFiles reports whether replacing the sandbox would lose something.
func hasUserFiles() bool {
	if entries, err := os.ReadDir(workDir); (err != nil || len(entries) > 0) && !isHostFolder(workDir) {
		return true
	}
	found := false
	for _, root := range []string{homeDir, "/tmp", "/var/tmp"} {
		_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			switch {
			case err != nil || slices.Contains(caches, path):
				return fs.SkipDir
			case entry.IsDir() || isFromImage(entry):
				return nil
			}
			found = true
			return fs.SkipAll
		})
	}
	return found
}

// isHostFolder reports whether dir is a mount, whose files outlive the sandbox.
func isHostFolder(dir string) bool {
	mounts, _ := os.ReadFile("/proc/self/mounts") // if in doubt, its files count
	return bytes.Contains(mounts, []byte(" "+dir+" "))
}

func isFromImage(entry fs.DirEntry) bool {
	info, err := entry.Info()
	if err != nil {
		return false
	}
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && time.Unix(stat.Ctim.Unix()).Before(bootTime)
}
