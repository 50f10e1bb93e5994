// Command cellblock is a Jupyter-compatible kernel gateway that runs each kernel
// in a gVisor sandbox.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/cellblock/cellblock/internal/version"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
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
	root.AddCommand(serveCommand(), labCommand(), doctorCommand(), imageCommand(), tokenCommand(), auditCommand(), &cobra.Command{
		Use: "version", Short: "Print the version", Args: cobra.NoArgs,
		Run: func(cmd *cobra.Command, _ []string) {
			_, _ = fmt.Fprintln(cmd.OutOrStdout(), "cellblock", version.Number)
		},
	})
	addClientCommands(root)
	return root
}
