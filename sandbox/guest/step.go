package guest

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"github.com/cellblock/cellblock/sandbox/link"
)

// becomeStep runs as a command. As root it takes on the step's account, and as the user it stays that.
func becomeStep(settings string, argv []string) error {
	var step link.Step
	if json.Unmarshal([]byte(settings), &step) != nil {
		return errors.New("a step needs its settings")
	}
	if os.Getuid() == 0 {
		var groups []int
		for _, group := range step.Groups {
			groups = append(groups, int(group))
		}
		if err := errors.Join(syscall.Setgroups(groups), syscall.Setgid(int(step.GID)), syscall.Setuid(int(step.UID))); err != nil {
			return fmt.Errorf("become uid %d: %w", step.UID, err)
		}
	}
	os.Clearenv()
	for _, pair := range step.Env {
		name, value, _ := strings.Cut(pair, "=")
		if err := os.Setenv(name, value); err != nil {
			return err
		}
	}
	if err := os.Chdir(step.Dir); err != nil {
		return err
	}
	program, err := exec.LookPath(argv[0])
	if err != nil {
		return err
	}
	return syscall.Exec(program, argv, os.Environ())
}
