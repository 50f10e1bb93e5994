package cli

import (
	"cmp"

	"github.com/spf13/cobra"

	"github.com/cellblock/cellblock/client"
)

func forkCommand() *cobra.Command {
	var o client.ForkOptions
	command := &cobra.Command{Use: "fork SESSION", Short: "Copy a session, memory and private files, and print the copies' ids"}
	flags := command.Flags()
	flags.IntVarP(&o.Count, "count", "n", 1, "how many copies")
	flags.StringVar(&o.Checkpoint, "checkpoint", "", "copy this `checkpoint` in place of the present state")
	beforeFlag(command, &o.Before, "copy the state just before the undoable execution with this `number`")
	flags.BoolVar(&o.Reseed, "reseed", false, "give each copy its own random numbers")
	flags.DurationVar(&o.Lifetime, "lifetime", 0, "time until the copies are deleted (default: when the session expires)")
	labels := flags.StringArrayP("label", "l", nil, "label to add to the session's, as `NAME=VALUE`; repeatable")
	return onSession(1, command, func(c *call, session *client.Session) (err error) {
		if o.Count < 1 {
			return misuse("--count must be at least 1")
		}
		if o.Labels, err = namedValues("label", *labels); err != nil {
			return err
		}
		forks, err := session.Fork(c, &o)
		if err != nil {
			return err
		}
		var infos []*client.SessionInfo
		var ids [][]string
		for _, fork := range forks {
			if ids = append(ids, []string{fork.ID()}); c.isJSON {
				info, infoErr := fork.Info(c)
				infos, err = append(infos, info), cmp.Or(err, infoErr)
			}
		}
		return cmp.Or(c.printList(infos, nil, ids), err)
	})
}

func takeCommand() *cobra.Command {
	command := &cobra.Command{Use: "take SESSION FORK", Short: "Give a session the memory, private files and cells of one of its forks", ValidArgsFunction: completeSession}
	return onGateway(2, 2, command, func(c *call) error {
		session, err := c.session(c.args[0])
		if err != nil {
			return err
		}
		fork, err := c.session(c.args[1])
		if err != nil {
			return err
		}
		return c.confirm(session, session.Take(c, fork))
	})
}
