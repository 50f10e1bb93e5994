package operator

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/cmd/cellblock/internal/datadir"
	"github.com/cellblock/cellblock/cmd/cellblock/internal/settings"
	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/images/definition"
	"github.com/cellblock/cellblock/internal/blob"
)

func imageCommand(find GatewayFinder) *cobra.Command {
	command := &cobra.Command{
		Use: "image", Short: "Manage the images that sessions start from",
		Long: "Manage the images that sessions start from.\n\n" +
			"With --url or $CELLBLOCK_URL these act on that gateway, as the token's tenant. Otherwise, or with\n" +
			"--data-dir, --config or --s3, they act on a data folder, whose images every tenant has.",
	}
	command.AddCommand(imageBuildCommand(find), imageImportCommand(find),
		imageListCommand(find), imageInspectCommand(find), imageRemoveCommand(find), imagePruneCommand(find))
	return command
}

// An imageCall is one run of a subcommand of image.
type imageCall struct {
	*cobra.Command
	args               []string
	dataDir, bucketURL string
	// A call has one of these.
	store   *images.Store
	gateway *client.Client
}

// openBucket gives nil outside a cluster.
func (c imageCall) openBucket() (*blob.Bucket, error) {
	return datadir.OpenBucket(c.Context(), c.dataDir, c.bucketURL)
}

// onImages completes a command that works on a data folder's images, or else on a gateway's.
func onImages(find GatewayFinder, command *cobra.Command, run, runOnGateway func(imageCall) error) *cobra.Command {
	var s settings.Settings
	flags := command.Flags()
	s.BindLocation(flags)
	flags.String("url", "", "a gateway's `URL`, to act on it in place of a data folder (default $CELLBLOCK_URL)")
	flags.String("token", "", "its token (default $CELLBLOCK_TOKEN, else the one in the data folder)")
	command.RunE = func(cmd *cobra.Command, args []string) error {
		namesFolder := slices.ContainsFunc([]string{"data-dir", "config", "s3"}, flags.Changed)
		if flags.Changed("url") || (!namesFolder && (flags.Changed("token") || strings.TrimSpace(os.Getenv("CELLBLOCK_URL")) != "")) {
			gateway, err := find(cmd)
			if err != nil {
				return err
			}
			return runOnGateway(imageCall{Command: cmd, args: args, gateway: gateway})
		}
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
		return run(imageCall{cmd, args, s.DataDir, s.S3, store, nil})
	}
	return command
}

// imageFlags are what build and import share.
type imageFlags struct {
	name, kernel, base, start, ready string
	noCache                          bool
}

func (f *imageFlags) bind(command *cobra.Command) *cobra.Command {
	flags := command.Flags()
	flags.StringVar(&f.name, "name", "", "the image's `name` (default: from the definition, its file or its folder)")
	flags.StringVar(&f.kernel, "kernel", "", "`name` of the kernelspec to run, if the image has several")
	flags.StringVar(&f.start, "start", "", "`script` that runs in the background of each session, such as a server")
	flags.StringVar(&f.ready, "ready", "", "`script` that must succeed before a session counts as started")
	flags.BoolVar(&f.noCache, "no-cache", false, "build even if the image is up to date, to pick up newer packages")
	return command
}

// build runs a build on the data folder, and gives its image to the cluster if there is one.
func (f *imageFlags) build(c imageCall, run func(images.BuildOptions) (images.Image, error)) error {
	libexec, err := settings.LibexecDir()
	if err != nil {
		return err
	}
	bucket, err := c.openBucket()
	if err != nil {
		return err
	}
	image, err := run(images.BuildOptions{Libexec: libexec, Progress: c.ErrOrStderr(), Rebuild: f.noCache})
	if err == nil && bucket != nil {
		c.PrintErrf("Uploading %s to the cluster's bucket\n", image.Name)
		err = c.store.Push(c.Context(), bucket, image)
	}
	if err == nil {
		_, err = io.WriteString(c.OutOrStdout(), image.RootFS+"\n")
	}
	return err
}

func (f *imageFlags) buildDefinition(c imageCall, def definition.Definition) error {
	def.Name, def.Kernel, def.Base = cmp.Or(strings.ToLower(f.name), def.Name), cmp.Or(f.kernel, def.Kernel), cmp.Or(f.base, def.Base)
	def.Start, def.Ready = cmp.Or(f.start, def.Start), cmp.Or(f.ready, def.Ready)
	return f.build(c, func(o images.BuildOptions) (images.Image, error) { return c.store.Build(c.Context(), def, o) })
}

// needsDataFolder refuses what only a machine's operator can do.
func needsDataFolder(imageCall) error {
	return errors.New("a gateway that --url or CELLBLOCK_URL names builds only Dockerfiles; for anything else, run this on its machine with its --data-dir or --config")
}

func imageBuildCommand(find GatewayFinder) *cobra.Command {
	var f dockerFlags
	shipped := strings.Join(images.Shipped(), ", ")
	command := f.bind(&cobra.Command{
		Use:   "build NAME|FILE|FOLDER",
		Short: "Build an image, unless it is up to date",
		Long: "Build an image, unless it is up to date, and print the path of its file, or on a gateway its id.\n\n" +
			"NAME is one of " + shipped + ".\nFILE is a Dockerfile, a definition in TOML or YAML, an environment.yml or a requirements.txt.\n" +
			"FOLDER has a Dockerfile.",
		Args: cobra.ExactArgs(1),
	})
	return onImages(find, command, func(c imageCall) error {
		if f.profile == strings.TrimSpace(os.Getenv("CELLBLOCK_PROFILE")) { // which is meant for the gateway
			f.profile = ""
		}
		wanted := c.args[0]
		file, isDockerfile := dockerfileOf(wanted)
		isShipped := slices.Contains(images.Shipped(), strings.ToLower(wanted))
		switch {
		case isDockerfile && !isShipped:
			return f.buildHere(c, file)
		case f.context+f.target+f.profile != "" || len(f.args) > 0:
			return errors.New("--build-arg, --context, --target and --profile are for Dockerfiles")
		case isShipped && f.name+f.kernel+f.base+f.start+f.ready != "":
			return fmt.Errorf("--name, --kernel, --base, --start and --ready are for files; to vary %[1]s, write a definition with base = %[1]q", wanted)
		case isShipped:
			return f.build(c, func(o images.BuildOptions) (images.Image, error) {
				return c.store.BuildShipped(c.Context(), strings.ToLower(wanted), o)
			})
		case !strings.ContainsAny(wanted, "./"):
			return fmt.Errorf("there is no image definition named %q; give a file, or one of %s", wanted, shipped)
		}
		def, err := definition.ReadFile(wanted)
		if err != nil {
			return err
		}
		return f.buildDefinition(c, def)
	}, func(c imageCall) error {
		if file, isDockerfile := dockerfileOf(c.args[0]); isDockerfile {
			return f.buildOnGateway(c, file)
		}
		return needsDataFolder(c)
	})
}

func imageImportCommand(find GatewayFinder) *cobra.Command {
	var f imageFlags
	return onImages(find, f.bind(&cobra.Command{
		Use:   "import SOURCE",
		Short: "Make an image of a conda environment's folder, an OCI layout, a `docker save` archive or docker://REFERENCE",
		Args:  cobra.ExactArgs(1),
	}), func(c imageCall) error {
		def, err := definition.Import(c.args[0])
		if err != nil {
			return err
		}
		return f.buildDefinition(c, def)
	}, needsDataFolder)
}
