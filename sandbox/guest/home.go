package guest

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/cellblock/cellblock/sandbox/sentry/abi"
)

const (
	userID  = abi.UserID
	homeDir = "/home/user"
	workDir = "/workspace"
	runDir  = "/run/cellblock"
)

func makeUserFolders() error {
	syscall.Umask(0o022)
	for _, dir := range []string{homeDir, workDir} {
		if err := errors.Join(os.MkdirAll(dir, 0o755), os.Chown(dir, userID, userID)); err != nil {
			return fmt.Errorf("prepare %s: %w", dir, err)
		}
	}
	return nil
}
