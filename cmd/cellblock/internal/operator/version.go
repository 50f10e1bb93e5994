package operator

import (
	"fmt"
	"path/filepath"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/cellblock/cellblock/cmd/cellblock/internal/settings"
	"github.com/cellblock/cellblock/internal/version"
)

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use: "version", Short: "Print the version, the commit and gVisor's version", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var gvisor string
			libexec, err := settings.LibexecDir()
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
