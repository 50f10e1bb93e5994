// Command cellblock is a Jupyter-compatible kernel gateway that runs each kernel
// in a gVisor sandbox.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/cellblock/cellblock/internal/policy"
	"github.com/cellblock/cellblock/internal/version"
	"github.com/cellblock/cellblock/sandbox/cgroup"
)

func main() {
	stopSignals := []os.Signal{syscall.SIGINT, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // handling it would undo nohup
		stopSignals = append(stopSignals, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), stopSignals...)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	ctx, cancel := context.WithCancel(ctx)
	go func() { <-cgroup.UnitStopping(); cancel() }()
	if err := rootCommand().ExecuteContext(ctx); err != nil {
		os.Exit(reportExit(os.Stderr, err))
	}
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "cellblock",
		Short:         "Run Jupyter kernels in gVisor sandboxes that can hibernate, fork and roll back",
		Version:       version.Number,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.AddCommand(serveCommand(), labCommand(), doctorCommand(), imageCommand(), tokenCommand(), auditCommand(), versionCommand())
	root.AddCommand(watchdogCommand())
	addClientCommands(root)
	hideZeroDefaults(root)
	return root
}

// hideZeroDefaults does for sizes and times what pflag does for its own types. Their
// zero means that the flag is not given, and "default 0 B" would read as a limit.
func hideZeroDefaults(cmd *cobra.Command) {
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		if flag.DefValue == policy.Size(0).String() || flag.DefValue == policy.Seconds(0).String() {
			flag.DefValue = "0"
		}
	})
	for _, sub := range cmd.Commands() {
		hideZeroDefaults(sub)
	}
}

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use: "version", Short: "Print the version, the commit and gVisor's version", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var gvisor string
			libexec, err := libexecDir()
			if err == nil {
				gvisor, err = version.OfGVisor(filepath.Join(libexec, "runsc"))
			}
			if err != nil { // the commands that call a gateway work without it
				gvisor = fmt.Sprintf("unknown (%v)", err)
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "cellblock %s\ncommit    %s\ngVisor    %s\nGo        %s %s/%s\n",
				version.Number, version.Commit, gvisor, runtime.Version(), runtime.GOOS, runtime.GOARCH)
			return err
		},
	}
}
