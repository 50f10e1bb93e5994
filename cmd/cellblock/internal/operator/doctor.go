package operator

import (
	"errors"
	"fmt"
	"os/exec"

	"github.com/spf13/cobra"

	"github.com/cellblock/cellblock/cmd/cellblock/internal/settings"
	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/sandbox"
)

func doctorCommand() *cobra.Command {
	var s settings.Settings
	command := &cobra.Command{
		Use:   "doctor",
		Short: "Say what this machine lacks, and how to get it",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			libexec, err := settings.LibexecDir()
			if err := errors.Join(err, s.Load(cmd.Flags())); err != nil {
				return err
			}
			shortfalls := append(sandbox.Check(libexec), sandbox.CheckDataDir(s.DataDir)...)
			if err := images.CheckBuild(); err != nil {
				shortfalls = append(shortfalls, sandbox.Shortfall{What: "images can't be built", Fix: err.Error()})
			}
			if _, err := exec.LookPath("jupyter-lab"); err != nil {
				shortfalls = append(shortfalls, sandbox.Shortfall{
					What: "JupyterLab is not on PATH; only its users need it", Fix: "pip install jupyterlab ipywidgets",
				})
			}
			if !sandbox.ReportShortfalls(cmd.OutOrStdout(), shortfalls) {
				return errors.New("this machine can't run sessions as it is")
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), "This machine can run sessions.")
			return err
		},
	}
	s.BindLocation(command.Flags())
	return command
}
