package cli

import (
	"github.com/spf13/cobra"

	"github.com/cellblock/cellblock/client"
)

// FindGateway is for other commands that can call a gateway. They must have the flags url, token and data-dir.
func FindGateway(cmd *cobra.Command) (*client.Client, error) { return findGateway(cmd) }
