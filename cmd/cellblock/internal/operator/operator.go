// Package operator has the commands that work on a machine and its data folder, and need no running gateway.
package operator

import (
	"github.com/spf13/cobra"
)

// Commands are all of them.
func Commands() []*cobra.Command {
	return []*cobra.Command{doctorCommand(), imageCommand(), tokenCommand(), auditCommand(), versionCommand()}
}
