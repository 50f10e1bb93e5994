// Package cli has the commands that call a running gateway.
package cli

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/spf13/cobra"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/cmd/cellblock/internal/settings"
	"github.com/cellblock/cellblock/internal/rawjson"
	"github.com/cellblock/cellblock/internal/render"
	"github.com/cellblock/cellblock/internal/textfile"
)

// AddCommands adds the commands that call a running gateway.
func AddCommands(root *cobra.Command) {
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return misuse("%w; see `%s --help`", settings.ExplainFlag(err), cmd.CommandPath())
	})
	group := &cobra.Group{ID: "sessions", Title: "Commands that call a running gateway:"}
	root.AddGroup(group)
	for _, command := range []*cobra.Command{
		execCommand(), runCommand(), newCommand(), lsCommand(), varsCommand(), historyCommand(), exportCommand(), cpCommand(), shellCommand(),
		checkpointCommand(), forkCommand(), takeCommand(), rollbackCommand(), hibernateCommand(), interruptCommand(), queueCommand(), cancelCommand(),
		pauseCommand(), resumeCommand(), publishCommand(), publicationsCommand(), unpublishCommand(),
		portCommand(), forwardCommand(),
		rmCommand(), mcpCommand(), nodesCommand(), drainCommand(),
	} {
		command.GroupID = group.ID
		root.AddCommand(command)
	}
}

// A call is one run of a command that calls a gateway.
type call struct {
	context.Context
	gateway        *client.Client
	args           []string
	isJSON         bool
	stdin          io.Reader
	stdout, stderr io.Writer
}

// onGateway completes a command that takes from least to most arguments.
func onGateway(least, most int, command *cobra.Command, run func(*call) error) *cobra.Command {
	flags := command.Flags()
	flags.String("url", "", "the gateway's `URL` (default $CELLBLOCK_URL, else "+client.DefaultURL+")")
	flags.String("token", "", "its token (default $CELLBLOCK_TOKEN, else the one in the data folder)")
	flags.String("data-dir", "", "a local gateway's data `folder`, to read its token from")
	flags.Bool("json", false, "print JSON")
	command.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return misuse("usage: %s", cmd.UseLine())
		}
		return nil
	}
	command.RunE = func(cmd *cobra.Command, args []string) error {
		gateway, err := findGateway(cmd)
		if err == nil {
			isJSON, _ := flags.GetBool("json") // it is defined above
			err = run(&call{cmd.Context(), gateway, args, isJSON, cmd.InOrStdin(), cmd.OutOrStdout(), cmd.ErrOrStderr()})
		}
		return withExitCode(err)
	}
	return command
}

// onSession is onGateway for a command whose first argument is a session.
func onSession(most int, command *cobra.Command, run func(*call, *client.Session) error) *cobra.Command {
	command.ValidArgsFunction = func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return completeSession(cmd, args, typed)
	}
	return onGateway(1, most, command, func(c *call) error {
		session, err := c.session(c.args[0])
		if err != nil {
			return err
		}
		c.args = c.args[1:]
		return run(c, session)
	})
}

func findGateway(cmd *cobra.Command) (*client.Client, error) {
	setting := func(flag, variable string) string {
		given, _ := cmd.Flags().GetString(flag) // onGateway defines it
		return strings.TrimSpace(cmp.Or(given, os.Getenv(variable)))
	}
	address, token := cmp.Or(setting("url", "CELLBLOCK_URL"), client.DefaultURL), setting("token", "CELLBLOCK_TOKEN")
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	// The local gateway's token goes to no other address unless the user pairs them.
	if token == "" && (strings.TrimSuffix(address, "/") == client.DefaultURL || cmd.Flags().Changed("data-dir")) {
		saved, err := os.ReadFile(filepath.Join(settings.ExpandHome(cmp.Or(setting("data-dir", "CELLBLOCK_DATA_DIR"), settings.DefaultDataDir())), "token"))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("read the token: %w", err)
		}
		token = string(textfile.Decode(saved))
	}
	return client.New(address, &client.Options{Token: token})
}

// session finds the one session whose id begins with prefix.
func (c *call) session(prefix string) (*client.Session, error) {
	prefix = strings.ToLower(strings.TrimSpace(prefix))
	if prefix == "" {
		return nil, misuse("the session's id is empty")
	}
	if id, err := uuid.Parse(prefix); err == nil { // a session's own token may not list
		return c.gateway.Session(id.String()), nil
	}
	infos, err := c.gateway.List(c, nil)
	if err != nil {
		return nil, err
	}
	id, err := uniqueID(infos, prefix)
	return c.gateway.Session(id), err
}

// optionalSession is nil for no prefix, which asks for a fresh sandbox.
func (c *call) optionalSession(prefix string) (*client.Session, error) {
	if prefix == "" {
		return nil, nil
	}
	return c.session(prefix)
}

func uniqueID(infos []client.SessionInfo, prefix string) (string, error) {
	var ids []string
	for _, info := range infos {
		if strings.HasPrefix(info.ID, prefix) {
			ids = append(ids, info.ID)
		}
	}
	switch len(ids) {
	case 0:
		return "", exitError{exitNotFound, fmt.Errorf("no session's id begins with %.80q; see `cellblock ls`", prefix)}
	case 1:
		return ids[0], nil
	}
	return "", misuse("%d sessions' ids begin with %q, such as %s and %s", len(ids), prefix, ids[0], ids[1])
}

func completeSession(cmd *cobra.Command, _ []string, typed string) (ids []string, _ cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), 5*time.Second)
	defer cancel()
	if gateway, err := findGateway(cmd); err == nil {
		infos, _ := gateway.List(ctx, nil) // a shell has nowhere to show an error
		for _, info := range infos {
			if strings.HasPrefix(info.ID, strings.ToLower(typed)) {
				ids = append(ids, render.Line(info.ID, 64)+"\t"+render.Line(fmt.Sprint(info.State, " ", info.Image, " ", render.Labels(info.Labels)), 60))
			}
		}
	}
	return ids, cobra.ShellCompDirectiveNoFileComp
}

// sessionFlag adds --session, for a command that can also do without one.
func sessionFlag(command *cobra.Command, usage string) *string {
	prefix := new(string)
	// An empty one is an unset shell variable, and no wish for a fresh session.
	command.Flags().FuncP("session", "s", usage, func(text string) error {
		if *prefix = strings.TrimSpace(text); *prefix == "" {
			return errors.New("the session's id is empty")
		}
		return nil
	})
	_ = command.RegisterFlagCompletionFunc("session", completeSession) // the flag exists
	return prefix
}

// printJSON also escapes the control characters that JSON allows bare.
func (c *call) printJSON(value any) error {
	var compact bytes.Buffer
	encoder := json.NewEncoder(&compact)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	text, err := rawjson.Indent(compact.Bytes(), "  ")
	if err != nil {
		return err
	}
	_, err = io.WriteString(c.stdout, render.Inert(strings.ReplaceAll(string(text.Bytes()), "\x7f", `\u007f`), "\n"))
	return err
}
