package cli

import (
	"errors"
	"math"

	"github.com/spf13/cobra"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/internal/render"
)

func publishCommand() *cobra.Command {
	var o client.PublishOptions
	command := &cobra.Command{Use: "publish SESSION NAME", Short: "Offer a session's state as an image that new sessions can start from"}
	command.Flags().StringVar(&o.Checkpoint, "checkpoint", "", "`checkpoint` to publish in place of the present state")
	command.Flags().BoolVar(&o.DropMemory, "drop-memory", false, "publish the files alone, with a clean kernel")
	return onSession(2, command, func(c *call, session *client.Session) error {
		if len(c.args) == 0 {
			return misuse("usage: %s", command.UseLine())
		}
		published, err := session.Publish(c, c.args[0], &o)
		if err != nil {
			return err
		}
		return c.printList(published, nil, [][]string{{published.Name}})
	})
}

func publicationsCommand() *cobra.Command {
	command := &cobra.Command{Use: "publications", Short: "List what has been published", ValidArgsFunction: cobra.NoFileCompletions}
	return onGateway(0, 0, command, func(c *call) error {
		all, err := c.gateway.Publications(c)
		if err != nil {
			return err
		}
		var rows [][]string
		for _, p := range all {
			rows = append(rows, []string{p.Name, p.DisplayName, render.Bytes(p.Bytes), localTime(p.Created)})
		}
		return c.printList(all, []string{"NAME", "TITLE", "SIZE", "CREATED"}, rows)
	})
}

func unpublishCommand() *cobra.Command {
	command := &cobra.Command{Use: "unpublish NAME...", Short: "Delete publications; sessions that came from them go on", ValidArgsFunction: cobra.NoFileCompletions}
	return onGateway(1, math.MaxInt, command, func(c *call) (failures error) {
		for _, name := range c.args {
			failures = errors.Join(failures, c.gateway.Unpublish(c, name))
		}
		return failures
	})
}
