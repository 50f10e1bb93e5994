package operator

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cellblock/cellblock/cmd/cellblock/internal/datadir"
	"github.com/cellblock/cellblock/cmd/cellblock/internal/settings"
	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/images/definition"
	"github.com/cellblock/cellblock/internal/blob"
)

func imageCommand() *cobra.Command {
	command := &cobra.Command{Use: "image", Short: "Manage the images that kernels run in"}
	command.AddCommand(imageBuildCommand(), imageImportCommand(),
		imageListCommand(), imageInspectCommand(), imageRemoveCommand(), imagePruneCommand())
	return command
}

// An imageCall is one run of a subcommand of image.
type imageCall struct {
	*cobra.Command
	args               []string
	dataDir, bucketURL string
	store              *images.Store
}

// openBucket gives nil outside a cluster.
func (c imageCall) openBucket() (*blob.Bucket, error) {
	return datadir.OpenBucket(c.Context(), c.dataDir, c.bucketURL)
}

// onImages completes a command that works on a data folder's images.
func onImages(command *cobra.Command, run func(imageCall) error) *cobra.Command {
	var s settings.Settings
	s.BindLocation(command.Flags())
	command.RunE = func(cmd *cobra.Command, args []string) error {
		if err := s.Load(cmd.Flags()); err != nil {
			return err
		}
		if err := os.MkdirAll(s.DataDir, 0o700); err != nil {
			return fmt.Errorf("make the data folder: %w", err)
		}
		store, err := images.Open(filepath.Join(s.DataDir, "images"))
		if err != nil {
			return err
		}
		return run(imageCall{cmd, args, s.DataDir, s.S3, store})
	}
	return command
}

// imageFlags are what build and import share.
type imageFlags struct {
	name, kernel, base string
	noCache            bool
}

func (f *imageFlags) bind(command *cobra.Command) *cobra.Command {
	command.Flags().StringVar(&f.name, "name", "", "the image's `name` (default: from the definition, its file or its folder)")
	command.Flags().StringVar(&f.kernel, "kernel", "", "`name` of the kernelspec to run, if the image has several")
	command.Flags().BoolVar(&f.noCache, "no-cache", false, "build even if the image is up to date, to pick up newer packages")
	return command
}

// build builds def, or without one the shipped definition that the argument names.
func (f *imageFlags) build(c imageCall, def *definition.Definition) error {
	libexec, err := settings.LibexecDir()
	if err != nil {
		return err
	}
	bucket, err := c.openBucket()
	if err != nil {
		return err
	}
	options := images.BuildOptions{Libexec: libexec, Progress: c.ErrOrStderr(), Rebuild: f.noCache}
	var image images.Image
	if def == nil {
		image, err = c.store.BuildShipped(c.Context(), strings.ToLower(c.args[0]), options)
	} else {
		def.Name, def.Kernel, def.Base = cmp.Or(strings.ToLower(f.name), def.Name), cmp.Or(f.kernel, def.Kernel), cmp.Or(f.base, def.Base)
		image, err = c.store.Build(c.Context(), *def, options)
	}
	if err == nil && bucket != nil {
		c.PrintErrf("Uploading %s to the cluster's bucket\n", image.Name)
		err = c.store.Push(c.Context(), bucket, image)
	}
	if err == nil {
		_, err = io.WriteString(c.OutOrStdout(), image.RootFS+"\n")
	}
	return err
}

func imageBuildCommand() *cobra.Command {
	var f imageFlags
	shipped := strings.Join(images.Shipped(), ", ")
	command := f.bind(&cobra.Command{
		Use:   "build NAME|FILE",
		Short: "Build an image, unless it is up to date, and print the path of its file",
		Long: "Build an image, unless it is up to date, and print the path of its file.\n\n" +
			"NAME is one of " + shipped + ".\nFILE is a definition in TOML or YAML, an environment.yml or a requirements.txt.",
		Args: cobra.ExactArgs(1),
	})
	command.Flags().StringVar(&f.base, "base", "", "`image` to start from, in place of the definition's")
	return onImages(command, func(c imageCall) error {
		wanted := c.args[0]
		if slices.Contains(images.Shipped(), strings.ToLower(wanted)) {
			if f.name+f.kernel+f.base != "" {
				return fmt.Errorf("--name, --kernel and --base are for files; to vary %[1]s, write a definition with base = %[1]q", wanted)
			}
			return f.build(c, nil)
		}
		if !strings.ContainsAny(wanted, "./") {
			return fmt.Errorf("there is no image definition named %q; give a file, or one of %s", wanted, shipped)
		}
		def, err := definition.ReadFile(wanted)
		if err != nil {
			return err
		}
		return f.build(c, &def)
	})
}

func imageImportCommand() *cobra.Command {
	var f imageFlags
	return onImages(f.bind(&cobra.Command{
		Use:   "import SOURCE",
		Short: "Make an image of a conda environment's folder, an OCI layout, a `docker save` archive or docker://REFERENCE",
		Args:  cobra.ExactArgs(1),
	}), func(c imageCall) error {
		def, err := definition.Import(c.args[0])
		if err != nil {
			return err
		}
		return f.build(c, &def)
	})
}
