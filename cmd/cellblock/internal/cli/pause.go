package cli

import (
	"github.com/spf13/cobra"

	"github.com/cellblock/cellblock/client"
)

func pauseCommand() *cobra.Command {
	var o client.PauseOptions
	command := &cobra.Command{Use: "pause SESSION", Short: "Put a session to sleep at once, even in a cell, and stop its lifetime's clock"}
	command.Flags().BoolVar(&o.DropMemory, "drop-memory", false, "restart its kernel first, which keeps only the files")
	return onSession(1, command, func(c *call, session *client.Session) error { return c.confirm(session, session.Pause(c, &o)) })
}

func resumeCommand() *cobra.Command {
	command := &cobra.Command{Use: "resume SESSION", Short: "Wake a session, so that its cells and commands go on"}
	return onSession(1, command, func(c *call, session *client.Session) error { return c.confirm(session, session.Resume(c, nil)) })
}
