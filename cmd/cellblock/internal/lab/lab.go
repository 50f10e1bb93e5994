// Package lab runs a gateway and the user's JupyterLab side by side, on one folder.
package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/cellblock/cellblock/cmd/cellblock/internal/server"
	"github.com/cellblock/cellblock/cmd/cellblock/internal/settings"
	"github.com/cellblock/cellblock/internal/tenants"
)

const folderWarning = `Notebooks and files are in %s, which kernels see as /workspace.
Code that you run can read, change and delete all that is in that folder, and leave
files there that other programs run, such as git hooks. Rollback and fork bring back
variables, but don't copy the folder.

Ctrl-C, or File > Shut Down, puts the kernels to sleep with their variables.

`

func Command() *cobra.Command {
	var s settings.Settings
	var hasSudo bool
	command := &cobra.Command{
		Use:   "lab [DIR] [-- JUPYTERLAB ARGUMENTS]",
		Short: "Run the gateway and your JupyterLab on a folder",
		Long:  "Run the gateway and your JupyterLab, with DIR (by default the present folder) as every kernel's workspace. It takes the flags of serve.",
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			l := lab{settings: &s, hasSudo: hasSudo, stdout: cmd.OutOrStdout(), stderr: cmd.ErrOrStderr()}
			if dash := cmd.ArgsLenAtDash(); dash >= 0 {
				args, l.arguments = args[:dash:dash], args[dash:]
			}
			if len(args) > 1 {
				return errors.New("lab takes one folder; JupyterLab's own arguments go after --")
			}
			if err := s.Load(cmd.Flags()); err != nil {
				return err
			}
			if err := s.Check(); err != nil {
				return err
			}
			if s.InCluster() {
				return errors.New("lab runs a gateway on its own; for a cluster, use `cellblock serve` and the extension")
			}
			if s.TLSCert != "" {
				return errors.New("lab runs its gateway without TLS; for that, use `cellblock serve` and the extension")
			}
			if profiles, err := s.AllProfiles(); err == nil && hasSudo && !profiles[s.Profile].AllowsRoot() {
				return fmt.Errorf("--sudo needs a profile that allows root, and %q does not", s.Profile)
			}
			if l.folder, err = chooseFolder(append(args, ".")[0], s.DataDir); err != nil {
				return err
			}
			if l.program, err = findJupyterLab(l.folder); err != nil {
				return err
			}
			if s.Listen == cmd.Flag("listen").DefValue && !isFree(s.Listen) {
				s.Listen = "127.0.0.1:0"
			}
			return server.RunWhile(cmd.Context(), &s, l.stderr, l.run)
		},
	}
	s.Bind(command.Flags())
	command.Flags().BoolVar(&hasSudo, "sudo", false, "let code in kernels and terminals become root with sudo")
	command.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		return fmt.Errorf("%w (JupyterLab's own arguments go after --)", err)
	})
	return command
}

// A lab is a JupyterLab beside the gateway.
type lab struct {
	settings        *settings.Settings
	folder, program string
	arguments       []string
	hasSudo         bool
	stdout, stderr  io.Writer
}

func (l *lab) run(ctx context.Context, g server.Running) error {
	adopted, err := g.Workspaces.Adopt(tenants.Default, l.folder)
	if err != nil {
		return err
	}
	name := adopted.Info().Name
	_, _ = fmt.Fprintf(l.stdout, "Cellblock is listening on %s\nIts console is at %[1]s/\nAgents can use it too, with the token %[2]s and the workspace %[3]s\n\n", g.URL, g.ShownToken, name)
	_, _ = fmt.Fprintf(l.stdout, folderWarning, l.folder)
	return l.runJupyterLab(ctx, g.URL, name)
}

// chooseFolder returns the real path of a folder that is safe to give to code.
func chooseFolder(given, dataDir string) (string, error) {
	folder, err := realPath(settings.ExpandHome(given))
	if err != nil {
		return "", err
	}
	if info, err := os.Stat(folder); err != nil || !info.IsDir() {
		return "", fmt.Errorf("%s is not a folder", given)
	}
	if home, err := os.UserHomeDir(); err == nil && holds(folder, home) {
		return "", fmt.Errorf("%s holds your home folder, so code could read your keys and change your shell's start-up files; name a project's folder", folder)
	}
	if holds(folder, dataDir) {
		return "", fmt.Errorf("%s holds the data folder %s, through which code could leave its sandbox; choose another folder or --data-dir", folder, dataDir)
	}
	return folder, nil
}

func holds(folder, other string) bool {
	other, _ = realPath(other) // without a path it is beneath no folder
	relative, err := filepath.Rel(folder, other)
	return err == nil && filepath.IsLocal(relative)
}

// realPath resolves the links of as much of a path as exists.
func realPath(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved, nil
	}
	parent, err := realPath(filepath.Dir(path))
	return filepath.Join(parent, filepath.Base(path)), err
}

func isFree(address string) bool {
	listener, err := net.Listen("tcp", address)
	return err == nil && listener.Close() == nil
}
