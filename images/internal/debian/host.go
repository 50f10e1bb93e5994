package debian

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// CheckHost says why this machine can't fetch Debian's packages.
func CheckHost() error {
	if _, err := findTool("apt-get"); err != nil || findKeyring() == "" {
		return errors.New("this machine needs apt and debian-archive-keyring to fetch Debian's packages; install both as root")
	}
	return nil
}

func findTool(name string) (string, error) {
	for _, dir := range filepath.SplitList(toolPath) {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is not in %s", name, toolPath)
}

func findKeyring() string {
	for _, extension := range []string{".gpg", ".pgp"} {
		path := "/usr/share/keyrings/debian-archive-keyring" + extension
		if _, err := os.Stat(path); err == nil {
			return path
		}
	}
	return ""
}
