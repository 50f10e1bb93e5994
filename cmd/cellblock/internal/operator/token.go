package operator

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/cellblock/cellblock/cmd/cellblock/internal/datadir"
	"github.com/cellblock/cellblock/cmd/cellblock/internal/settings"
	"github.com/cellblock/cellblock/internal/policy"
	"github.com/cellblock/cellblock/internal/tenants"
)

func tokenCommand() *cobra.Command {
	var s settings.Settings
	command := &cobra.Command{
		Use:               "token",
		Short:             "Create, list and revoke tenants' tokens",
		Long:              "Create, list and revoke tenants' tokens, in the data folder or a cluster's bucket. A running gateway follows within a second or two.",
		Args:              cobra.NoArgs,
		RunE:              func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return s.Load(cmd.Flags()) },
	}
	s.BindLocation(command.PersistentFlags())
	command.AddCommand(tokenCreateCommand(&s), &cobra.Command{
		Use: "ls", Aliases: []string{"list"}, Short: "List the tokens", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return listTokens(cmd, &s) },
	}, &cobra.Command{
		Use: "revoke NAME", Short: "End a token, its session tokens, and their connections", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return withTokens(cmd.Context(), &s, func(dir string) error { return tenants.Revoke(dir, args[0]) })
		},
	})
	return command
}

// withTokens calls use, perhaps more than once, with the folder that has the tokens.
func withTokens(ctx context.Context, s *settings.Settings, use func(dir string) error) error {
	bucket, err := datadir.OpenBucket(ctx, s.DataDir, s.S3)
	switch {
	case err != nil:
		return err
	case bucket == nil:
		return use(s.DataDir)
	}
	return tenants.InBucket(ctx, bucket, use)
}

func tokenCreateCommand(s *settings.Settings) *cobra.Command {
	var name, scope string
	var lifetime policy.Seconds
	command := &cobra.Command{
		Use: "create TENANT", Short: "Make a token, and print it this once", Args: cobra.ExactArgs(1),
		Example: "  cellblock token create acme --name acme-ci --scope manage --expires-in 30d",
		RunE: func(cmd *cobra.Command, args []string) error {
			var token tenants.Token
			var secret string
			err := withTokens(cmd.Context(), s, func(dir string) (err error) {
				token, secret, err = tenants.Create(dir, args[0], name, tenants.Scope(scope), lifetime.Duration())
				return err
			})
			if err != nil {
				return err
			}
			// Only the secret goes to stdout, so that a script can take it.
			cmd.PrintErrf("Made the token %s in %s (tenant %s, scope %s, expires %s). It is shown only now:\n",
				token.Name, cmp.Or(s.S3, s.DataDir), token.Tenant, token.Scope, timeOrNever(token.Expires))
			_, err = fmt.Fprintln(cmd.OutOrStdout(), secret)
			return err
		},
	}
	command.Flags().StringVar(&name, "name", "", "`name` to list, revoke and audit it by (default: generated)")
	command.Flags().StringVar(&scope, "scope", string(tenants.Manage), "read, execute, manage, operator, or monitor for the metrics alone")
	command.Flags().Var(&lifetime, "expires-in", "how long it lasts, such as 12h or 30d (default: for ever)")
	return command
}

func listTokens(cmd *cobra.Command, s *settings.Settings) error {
	var tokens []tenants.Token
	if err := withTokens(cmd.Context(), s, func(dir string) (err error) {
		_, statErr := os.Stat(dir) // a mistyped folder must not look like one without tokens
		tokens, err = tenants.List(dir)
		return cmp.Or(statErr, err)
	}); err != nil {
		return err
	}
	table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "NAME\tTENANT\tSCOPE\tSTATE\tCREATED\tEXPIRES")
	for _, t := range tokens {
		_, _ = fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n", t.Name, t.Tenant, t.Scope, t.State(time.Now()), timeOrNever(t.Created), timeOrNever(t.Expires))
	}
	return table.Flush()
}

func timeOrNever(at time.Time) string {
	if at.IsZero() {
		return "never"
	}
	return at.UTC().Format(time.RFC3339)
}
