package main

import (
	"cmp"
	"fmt"
	"os"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/cellblock/cellblock/internal/policy"
	"github.com/cellblock/cellblock/internal/tenants"
)

func tokenCommand() *cobra.Command {
	var s settings
	command := &cobra.Command{
		Use:               "token",
		Short:             "Create, list and revoke tenants' tokens",
		Long:              "Create, list and revoke tenants' tokens, in the data folder. A running gateway follows within a second.",
		Args:              cobra.NoArgs,
		RunE:              func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return s.load(cmd.Flags()) },
	}
	s.bindLocation(command.PersistentFlags())
	command.AddCommand(tokenCreateCommand(&s), &cobra.Command{
		Use: "ls", Aliases: []string{"list"}, Short: "List the tokens", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return listTokens(cmd, s.DataDir) },
	}, &cobra.Command{
		Use: "revoke NAME", Short: "End a token, its session tokens, and their connections", Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error { return tenants.Revoke(s.DataDir, args[0]) },
	})
	return command
}

func tokenCreateCommand(s *settings) *cobra.Command {
	var name, scope string
	var lifetime policy.Seconds
	command := &cobra.Command{
		Use: "create TENANT", Short: "Make a token, and print it this once", Args: cobra.ExactArgs(1),
		Example: "  cellblock token create acme --name acme-ci --scope manage --expires-in 30d",
		RunE: func(cmd *cobra.Command, args []string) error {
			token, secret, err := tenants.Create(s.DataDir, args[0], name, tenants.Scope(scope), lifetime.Duration())
			if err != nil {
				return err
			}
			// Only the secret goes to stdout, so that a script can take it.
			cmd.PrintErrf("Made the token %s in %s (tenant %s, scope %s, expires %s). It is shown only now:\n",
				token.Name, s.DataDir, token.Tenant, token.Scope, timeOrNever(token.Expires))
			_, err = fmt.Fprintln(cmd.OutOrStdout(), secret)
			return err
		},
	}
	command.Flags().StringVar(&name, "name", "", "`name` to list, revoke and audit it by (default: generated)")
	command.Flags().StringVar(&scope, "scope", string(tenants.Manage), "read, execute, manage, operator, or monitor for the metrics alone")
	command.Flags().Var(&lifetime, "expires-in", "how long it lasts, such as 12h or 30d (default: for ever)")
	return command
}

func listTokens(cmd *cobra.Command, dir string) error {
	_, statErr := os.Stat(dir) // a mistyped folder must not look like one without tokens
	tokens, err := tenants.List(dir)
	if err = cmp.Or(statErr, err); err != nil {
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
