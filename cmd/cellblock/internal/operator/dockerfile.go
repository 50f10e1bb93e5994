package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/images/definition"
	"github.com/cellblock/cellblock/images/dockerfile"
)

// dockerFlags are those of build, most of which only a Dockerfile takes.
type dockerFlags struct {
	imageFlags
	args                     []string
	context, target, profile string
}

func (f *dockerFlags) bind(command *cobra.Command) *cobra.Command {
	flags := f.imageFlags.bind(command).Flags()
	flags.StringVar(&f.base, "base", "", "`image` to start from, in place of the definition's")
	flags.StringArrayVar(&f.args, "build-arg", nil, "`NAME=VALUE` for a Dockerfile's ARG, or NAME to take it from the environment; repeatable")
	flags.StringVar(&f.context, "context", "", "`folder` that a Dockerfile copies from (default: its own)")
	flags.StringVar(&f.target, "target", "", "`stage` of a Dockerfile to build (default: the last)")
	flags.StringVar(&f.profile, "profile", "", "`profile` that a gateway builds under (default: the tenant's first)")
	return command
}

// dockerfileOf tells whether an argument is a Dockerfile, or a folder that should have one.
func dockerfileOf(argument string) (file string, isDockerfile bool) {
	if info, err := os.Stat(argument); err != nil || !info.IsDir() {
		_, isDockerfile = dockerfile.Title(argument)
		return argument, isDockerfile && !slices.Contains([]string{".toml", ".yaml", ".yml"}, strings.ToLower(filepath.Ext(argument)))
	}
	for _, name := range []string{"Dockerfile", "Containerfile", "dockerfile", "e2b.Dockerfile"} {
		if _, err := os.Stat(filepath.Join(argument, name)); err == nil {
			return filepath.Join(argument, name), true
		}
	}
	return filepath.Join(argument, "Dockerfile"), true
}

// read gives the build that a file and the flags describe, and the file's text.
func (f *dockerFlags) read(file string) (build images.DockerBuild, text string, err error) {
	if f.base != "" {
		return build, "", errors.New("--base is for definitions; a Dockerfile has FROM")
	}
	if text, err = dockerfile.ReadFile(file); err != nil {
		return build, "", err
	}
	absolute, err := filepath.Abs(file)
	if err != nil {
		return build, "", err
	}
	title, _ := dockerfile.Title(file)
	if title == "e2b" || title == "txt" {
		title = ""
	}
	build = images.DockerBuild{
		Name: cmp.Or(strings.ToLower(f.name), definition.NameFrom(title), definition.NameFrom(filepath.Base(filepath.Dir(absolute)))),
		Args: map[string]string{}, Target: f.target, NoCache: f.noCache, Kernel: f.kernel, Start: f.start, Ready: f.ready,
	}
	if build.File, err = dockerfile.Parse([]byte(text)); err != nil {
		return build, "", fmt.Errorf("%s: %w", file, err)
	}
	for _, given := range f.args {
		name, value, isSet := strings.Cut(given, "=")
		if !isSet {
			value, isSet = os.LookupEnv(name)
		}
		if isSet {
			build.Args[name] = value
		}
	}
	folder, err := dockerfile.OpenContext(cmp.Or(f.context, filepath.Dir(file)), file)
	build.OpenContext = func(context.Context, string) (io.ReadCloser, error) { return folder.Open(), nil }
	return build, text, err
}

func (f *dockerFlags) buildHere(c imageCall, file string) error {
	if f.profile != "" {
		return errors.New("--profile is for a build on a gateway; give --url, or set CELLBLOCK_URL")
	}
	build, _, err := f.read(file)
	if err != nil {
		return err
	}
	return f.build(c, func(o images.BuildOptions) (images.Image, error) {
		return c.store.BuildDockerfile(c.Context(), build, o)
	})
}
