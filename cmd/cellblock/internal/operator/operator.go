// Package operator has the commands that work on a machine and its data folder, and need no running gateway.
// Only `image` can call one instead.
package operator

import (
	"github.com/spf13/cobra"

	"github.com/cellblock/cellblock/client"
)

// A GatewayFinder makes a client from a command's flags url, token and data-dir, and their variables.
type GatewayFinder func(*cobra.Command) (*client.Client, error)

// Commands are all of them.
func Commands(find GatewayFinder) []*cobra.Command {
	return []*cobra.Command{doctorCommand(), imageCommand(find), tokenCommand(), auditCommand(), versionCommand()}
}
