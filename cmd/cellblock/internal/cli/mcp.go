package cli

import (
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/cellblock/cellblock/gateway/mcp"
)

func mcpCommand() *cobra.Command {
	var o mcp.Options
	command := &cobra.Command{Use: "mcp", Short: "Serve the Model Context Protocol on standard input and output", ValidArgsFunction: cobra.NoFileCompletions}
	flags, prefix := command.Flags(), sessionFlag(command, "`session` to use, in place of one made on first use")
	flags.StringVar(&o.Image, "image", "", "`image` or publication of the sessions that are made")
	flags.StringVar(&o.Profile, "profile", "", "their `profile`")
	flags.StringVar(&o.Workspace, "workspace", "", "`name` of their shared workspace")
	flags.BoolVar(&o.Sudo, "sudo", false, "let their code become root with sudo")
	flags.BoolVar(&o.Keep, "keep", false, "don't delete the session that was made on first use when the client leaves")
	return onGateway(0, 0, command, func(c *call) error {
		if *prefix != "" {
			session, err := c.session(*prefix)
			if err != nil {
				return err
			}
			o.Session = session.ID()
		}
		signal.Ignore(syscall.SIGPIPE) // so that a client's crash still lets its session be deleted
		return mcp.Serve(c, c.gateway, o, c.stdin, c.stdout)
	})
}
