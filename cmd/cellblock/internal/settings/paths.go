package settings

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
)

// DefaultDataDir is the data folder of a user who names none.
func DefaultDataDir() string {
	home, _ := os.UserHomeDir() // without one, the folder is beneath the present one
	return filepath.Join(cmp.Or(os.Getenv("XDG_DATA_HOME"), filepath.Join(home, ".local", "share")), "cellblock")
}

// LibexecDir holds gVisor and the guest, in a checkout and an installation alike.
func LibexecDir() (string, error) {
	if dir := os.Getenv("CELLBLOCK_LIBEXEC"); dir != "" {
		return dir, nil
	}
	self, err := os.Executable()
	if err == nil {
		self, err = filepath.EvalSymlinks(self)
	}
	return filepath.Join(filepath.Dir(self), "..", "libexec", "cellblock"), err
}

// ExpandHome does for a leading ~/ what a shell would have.
func ExpandHome(path string) string {
	if rest, found := strings.CutPrefix(path, "~/"); found {
		if home, err := os.UserHomeDir(); err == nil {
			return filepath.Join(home, rest)
		}
	}
	return path
}
