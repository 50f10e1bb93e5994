package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/internal/render"
)

const (
	cancelWait   = 10 * time.Second
	maxLineRunes = 2000
)

func (f *dockerFlags) buildOnGateway(c imageCall, file string) error {
	build, text, err := f.read(file)
	if err != nil {
		return err
	}
	ctx := c.Context()
	o := &client.BuildOptions{
		Name: build.Name, Dockerfile: text, Args: build.Args, Target: build.Target, Kernel: build.Kernel,
		Start: build.Start, Ready: build.Ready, Profile: f.profile, NoCache: build.NoCache,
	}
	if build.File.UsesContext() {
		archive, err := build.OpenContext(ctx, "")
		if err != nil {
			return err
		}
		defer archive.Close()
		if o.Context, err = c.gateway.UploadContext(ctx, archive); err != nil {
			return err
		}
	}
	started, err := c.gateway.StartBuild(ctx, o)
	if err != nil {
		return err
	}
	ended, err := c.gateway.FollowBuild(ctx, started.ID, func(line client.BuildLine) {
		seconds, indent := int(max(line.Time.Sub(started.Created), 0).Seconds()), ""
		if line.IsOutput {
			indent = "  "
		}
		c.PrintErrf("[%d:%02d] %s%s\n", seconds/60, seconds%60, indent, render.Line(line.Text, maxLineRunes))
	})
	switch {
	case ctx.Err() != nil:
		cancelling, stop := context.WithTimeout(context.WithoutCancel(ctx), cancelWait)
		defer stop()
		return errors.Join(ctx.Err(), c.gateway.CancelBuild(cancelling, started.ID))
	case err != nil:
		return fmt.Errorf("follow the build %s, which may still be running: %w", started.ID, err)
	case ended.State != client.BuildSucceeded:
		summary, _, _ := strings.Cut(cmp.Or(ended.Error, "it was cancelled"), "\n") // the log has shown the rest
		return fmt.Errorf("build image %s: %s", ended.Name, render.Line(summary, maxLineRunes))
	}
	_, err = fmt.Fprintln(c.OutOrStdout(), render.Line(ended.Image, 64))
	return err
}

func listOnGateway(c imageCall) error {
	list, err := c.gateway.Images(c.Context())
	if err != nil {
		return err
	}
	table := tabwriter.NewWriter(c.OutOrStdout(), 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAME\tID\tSIZE\tBUILT\tLANGUAGE\tOWNER")
	for _, image := range list {
		name, owner := image.Name, "tenant"
		if image.Tag == "" {
			owner = "gateway"
		} else if image.Tag != images.DefaultTag {
			name += ":" + image.Tag
		}
		fmt.Fprintf(table, "%s\t%s\t%d MB\t%s\t%s\t%s\n", render.Line(name, 200), render.Line(image.ID, 64), image.Bytes/1e6,
			image.Created.Local().Format("2006-01-02 15:04"), render.Line(cmp.Or(image.Language, "-"), 60), owner)
	}
	return table.Flush()
}

func inspectOnGateway(c imageCall) error {
	details, err := c.gateway.Image(c.Context(), c.args[0])
	if err != nil {
		return err
	}
	return c.printJSON(details)
}

func removeOnGateway(c imageCall) (failures error) {
	for _, name := range c.args {
		failures = errors.Join(failures, c.gateway.DeleteImage(c.Context(), name))
	}
	return failures
}
