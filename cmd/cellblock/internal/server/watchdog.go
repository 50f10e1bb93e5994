package server

import (
	"context"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/cellblock/cellblock/sandbox"
)

// Sandboxes outlive their gateway, and in a cluster another node will take their
// sessions. So a node has a watchdog, which pauses them once the gateway has ended.

const watchdogTimeout = 2 * time.Minute

func WatchdogCommand() *cobra.Command {
	return &cobra.Command{
		Use: "watchdog DATA_DIR", Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			_, _ = io.Copy(io.Discard, cmd.InOrStdin()) // it ends with the gateway
			ctx, cancel := context.WithTimeout(context.Background(), watchdogTimeout)
			defer cancel()
			return sandbox.PauseAll(ctx, args[0])
		},
	}
}

// startWatchdog first waits for the last gateway's to finish. Closing the result
// is like the gateway's end.
func startWatchdog(dataDir string) (io.Closer, error) {
	// Not by the flock package, which keeps its file to itself: the watchdog must inherit this one.
	lock, err := os.OpenFile(filepath.Join(dataDir, "watchdog-lock"), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return nil, err
	}
	// The lock is passed as a standard file, so that no program that it starts inherits it.
	watchdog := exec.Command("/proc/self/exe", "watchdog", dataDir)
	watchdog.Args[0], watchdog.Stdout, watchdog.Stderr = "cellblock", lock, os.Stderr
	watchdog.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	input, err := watchdog.StdinPipe()
	if err != nil {
		return nil, err
	}
	return input, watchdog.Start()
}
