package operator

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/cellblock/cellblock/images"
)

func imageListCommand(find GatewayFinder) *cobra.Command {
	return onImages(find, &cobra.Command{
		Use: "ls", Aliases: []string{"list"}, Short: "List the images", Args: cobra.NoArgs,
	}, func(c imageCall) error {
		list, err := c.store.List()
		if err != nil {
			return err
		}
		table := tabwriter.NewWriter(c.OutOrStdout(), 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "NAME\tID\tSIZE\tBUILT\tKERNEL")
		for _, image := range list {
			if info, err := os.Stat(image.RootFS); err == nil { // else it was removed just now
				fmt.Fprintf(table, "%s\t%s\t%d MB\t%s\t%.60q\n", image.Name, image.ID, info.Size()/1e6,
					info.ModTime().Format("2006-01-02 15:04"), image.Kernel.DisplayName)
			}
		}
		return table.Flush()
	}, listOnGateway)
}

func imageInspectCommand(find GatewayFinder) *cobra.Command {
	return onImages(find, &cobra.Command{
		Use: "inspect NAME|ID", Short: "Print an image's kernel, environment and exact package versions as JSON", Args: cobra.ExactArgs(1),
	}, func(c imageCall) error {
		image, err := c.store.Get(c.args[0])
		if errors.Is(err, images.ErrNotFound) {
			image, err = c.store.ByID(c.args[0])
		}
		if err != nil {
			return err
		}
		return c.printJSON(struct {
			ID     string         `json:"id"`
			File   string         `json:"file"`
			Tuning *images.Tuning `json:"tuning,omitempty"`
			images.Image
		}{image.ID, image.RootFS, image.Tuning(), image})
	}, inspectOnGateway)
}

func (c imageCall) printJSON(value any) error {
	out := json.NewEncoder(c.OutOrStdout())
	out.SetIndent("", "  ")
	out.SetEscapeHTML(false)
	return out.Encode(value)
}

func imageRemoveCommand(find GatewayFinder) *cobra.Command {
	return onImages(find, &cobra.Command{
		Use: "rm NAME...", Short: "Remove images' names, and their files unless a session or snapshot needs them", Args: cobra.MinimumNArgs(1),
	}, func(c imageCall) error {
		bucket, failures := c.openBucket()
		if failures != nil {
			return failures
		}
		for _, name := range c.args {
			if name = strings.TrimSpace(name); bucket != nil {
				failures = errors.Join(failures, images.Withdraw(c.Context(), bucket, name))
			} else {
				failures = errors.Join(failures, c.store.Remove(c.Context(), name))
			}
		}
		return errors.Join(failures, pruneImages(c))
	}, removeOnGateway)
}

func imagePruneCommand(find GatewayFinder) *cobra.Command {
	return onImages(find, &cobra.Command{
		Use: "prune", Short: "Delete the files of removed and replaced images that nothing needs any more, and builds' downloads and cached steps", Args: cobra.NoArgs,
	}, func(c imageCall) error { return errors.Join(pruneImages(c), c.store.ClearDownloads(c.Context())) },
		func(c imageCall) error { return c.gateway.ClearBuildCache(c.Context()) })
}

func pruneImages(c imageCall) error {
	deleted, kept, err := c.store.Prune(c.Context(), func() (map[string]bool, error) { return images.InUse(c.dataDir) })
	for _, id := range deleted {
		fmt.Fprintln(c.OutOrStdout(), "Deleted", id)
	}
	for _, id := range kept {
		fmt.Fprintln(c.OutOrStdout(), "Kept", id+", which a session or snapshot needs; `cellblock image prune` deletes it later")
	}
	return err
}
