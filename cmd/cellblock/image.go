package main

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cellblock/cellblock/images"
)

func imageCommand() *cobra.Command {
	var s settings
	build := &cobra.Command{
		Use:   "build NAME",
		Short: "Build an image, unless it is up to date, and print the path of its file",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if !strings.EqualFold(args[0], images.Default) {
				return fmt.Errorf("there is no image definition named %q; there is %s", args[0], images.Default)
			}
			if err := s.load(cmd.Flags()); err != nil {
				return err
			}
			store, err := images.Open(filepath.Join(s.DataDir, "images"))
			if err != nil {
				return err
			}
			image, err := store.EnsureDefault(cmd.Context(), cmd.ErrOrStderr())
			if err == nil {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), image.RootFS)
			}
			return err
		},
	}
	s.bindLocation(build.Flags())
	command := &cobra.Command{Use: "image", Short: "Manage the images that kernels run in"}
	command.AddCommand(build)
	return command
}
