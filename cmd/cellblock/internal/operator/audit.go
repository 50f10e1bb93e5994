package operator

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cellblock/cellblock/internal/audit"
)

func auditCommand() *cobra.Command {
	var head string
	verify := &cobra.Command{
		Use:   "verify FILE...",
		Short: "Check that the audit log's chain of hashes holds",
		Long:  "Check that the audit log's chain of hashes holds. Give rotated files oldest first.",
		Args:  cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, files []string) error {
			report, err := audit.Verify(strings.ToLower(strings.TrimSpace(head)), files...)
			if err == nil {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), report)
			}
			return err
		},
	}
	verify.Flags().StringVar(&head, "head", "", "a head `hash` from an earlier check, which the chain must still hold")
	command := &cobra.Command{
		Use: "audit", Short: "Work with the audit log", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	command.AddCommand(verify)
	return command
}
