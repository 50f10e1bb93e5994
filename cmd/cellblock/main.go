// Command cellblock is a Jupyter-compatible kernel gateway that runs each kernel
// in a gVisor sandbox.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/cellblock/cellblock/cmd/cellblock/internal/cli"
	"github.com/cellblock/cellblock/cmd/cellblock/internal/lab"
	"github.com/cellblock/cellblock/cmd/cellblock/internal/operator"
	"github.com/cellblock/cellblock/cmd/cellblock/internal/server"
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
		os.Exit(cli.ReportExit(os.Stderr, err))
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
	root.AddCommand(server.Command(), server.WatchdogCommand(), lab.Command())
	root.AddCommand(operator.Commands(cli.FindGateway)...)
	cli.AddCommands(root)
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
