package main

import (
	"errors"
	"fmt"
	"io"
	"os/exec"

	"github.com/spf13/cobra"

	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/sandbox"
)

func doctorCommand() *cobra.Command {
	var s settings
	command := &cobra.Command{
		Use:   "doctor",
		Short: "Say what this machine lacks, and how to get it",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			libexec, err := libexecDir()
			if err := errors.Join(err, s.load(cmd.Flags())); err != nil {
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
			if !reportShortfalls(cmd.OutOrStdout(), shortfalls) {
				return errors.New("this machine can't run sessions as it is")
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), "This machine can run sessions.")
			return err
		},
	}
	s.bindLocation(command.Flags())
	return command
}

// reportShortfalls prints each with its cure, and reports whether sessions can run.
func reportShortfalls(out io.Writer, shortfalls []sandbox.Shortfall) (canRun bool) {
	canRun = true
	for _, shortfall := range shortfalls {
		severity := "Warning"
		if shortfall.Fatal {
			severity, canRun = "Error", false
		}
		_, _ = fmt.Fprintf(out, "%s: %s\n  To fix: %s\n", severity, shortfall.What, shortfall.Fix)
	}
	return canRun
}
