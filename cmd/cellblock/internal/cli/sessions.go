package cli

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/cmd/cellblock/internal/settings"
	"github.com/cellblock/cellblock/internal/policy"
)

// namedValues reads a repeated flag's NAME=VALUE.
func namedValues(flag string, pairs []string) (map[string]string, error) {
	values := map[string]string{}
	for _, pair := range pairs {
		name, value, found := strings.Cut(pair, "=")
		if !found || name == "" {
			return nil, misuse("--%s takes NAME=VALUE, not %.80q", flag, pair)
		}
		values[name] = value
	}
	return values, nil
}

func newCommand() *cobra.Command {
	var (
		o            client.CreateOptions
		env, labels  []string
		network      client.Network
		memory, disk policy.Size
	)
	command := &cobra.Command{Use: "new", Short: "Make a session and print its id", ValidArgsFunction: cobra.NoFileCompletions}
	flags := command.Flags()
	flags.StringVar(&o.Image, "image", "", "`image` or publication to start from")
	flags.StringVar(&o.Profile, "profile", "", "`profile` of limits and rules")
	flags.StringArrayVarP(&env, "env", "e", nil, "environment variable, as `NAME=VALUE`; repeatable")
	flags.StringArrayVarP(&labels, "label", "l", nil, "label, as `NAME=VALUE`; repeatable")
	flags.Float64Var(&o.Limits.CPUs, "cpus", 0, "fewer CPUs than the profile's")
	flags.Var(&memory, "memory", "less memory than the profile's")
	flags.Var(&disk, "disk", "less disk than the profile's")
	flags.Var(settings.List(&network.Allow), "allow", "`host` of the profile's to keep, leaving out the rest; repeatable, and '' keeps none")
	flags.Var(settings.List(&network.Private), "allow-private", "with --allow, a private `address` or range of the profile's to keep; repeatable")
	flags.StringVar(&o.Workspace, "workspace", "", "`name` of a shared workspace")
	flags.StringSliceVar(&o.DataSets, "data-set", nil, "`name` of a data set to mount; repeatable")
	flags.DurationVar(&o.Lifetime, "lifetime", 0, "time until the session is deleted")
	flags.BoolVar(&o.Sudo, "sudo", false, "let code become root with sudo")
	flags.BoolVar(&o.KeepAwake, "keep-awake", false, "don't hibernate when idle")
	return onGateway(0, 0, command, func(c *call) error {
		var envErr, labelErr error
		o.Env, envErr = namedValues("env", env)
		o.Labels, labelErr = namedValues("label", labels)
		if err := cmp.Or(envErr, labelErr); err != nil {
			return err
		}
		if o.Limits.MemoryBytes, o.Limits.DiskBytes = int64(memory), int64(disk); flags.Changed("allow") {
			o.Network = &network
		} else if flags.Changed("allow-private") {
			return misuse("--allow-private needs --allow, since a range allows no host by itself")
		}
		session, err := c.gateway.Create(c, &o)
		if err != nil {
			return err
		}
		if c.isJSON {
			return c.confirm(session, nil)
		}
		_, err = fmt.Fprintln(c.stdout, session.ID())
		return err
	})
}

// confirm describes a session after a change to it, if JSON is wanted and err is nil.
func (c *call) confirm(session *client.Session, err error) error {
	if err != nil || !c.isJSON {
		return err
	}
	info, err := session.Info(c)
	if err != nil {
		return err
	}
	return c.printJSON(info)
}

func checkpointCommand() *cobra.Command {
	command := &cobra.Command{Use: "checkpoint SESSION [NAME]", Short: "Save a session's memory and private files, or list what is saved"}
	isList := command.Flags().Bool("list", false, "list the checkpoints and make none")
	return onSession(2, command, func(c *call, session *client.Session) error {
		if *isList {
			return listCheckpoints(c, session)
		}
		point, err := session.Checkpoint(c, strings.Join(c.args, ""))
		if err != nil {
			return err
		}
		return c.printList(point, nil, [][]string{{point.ID}})
	})
}

// beforeFlag adds --before. It stays 0 unless it is given.
func beforeFlag(command *cobra.Command, number *uint64, usage string) {
	command.Flags().Func("before", usage, func(text string) (err error) {
		if *number, err = strconv.ParseUint(text, 10, 62); err != nil || *number == 0 {
			return errors.New("it takes an execution's number, from 1; see `cellblock history`")
		}
		return nil
	})
}

func rollbackCommand() *cobra.Command {
	var before uint64
	command := &cobra.Command{Use: "rollback SESSION [CHECKPOINT]", Short: "Return a session to a checkpoint, by default its newest, or to before a cell"}
	beforeFlag(command, &before, "return to just before the undoable execution with this `number`")
	return onSession(2, command, func(c *call, session *client.Session) error {
		switch {
		case before == 0:
			return c.confirm(session, session.Rollback(c, strings.Join(c.args, "")))
		case len(c.args) > 0:
			return misuse("give a checkpoint or --before, not both")
		}
		return c.confirm(session, session.RollbackBefore(c, before))
	})
}

func hibernateCommand() *cobra.Command {
	command := &cobra.Command{Use: "hibernate SESSION", Short: "Save a session and free its memory, until its next use"}
	return onSession(1, command, func(c *call, session *client.Session) error { return c.confirm(session, session.Hibernate(c)) })
}

func interruptCommand() *cobra.Command {
	command := &cobra.Command{Use: "interrupt SESSION", Short: "Stop the cell that a session is running"}
	return onSession(1, command, func(c *call, session *client.Session) error { return c.confirm(session, session.Interrupt(c)) })
}

func rmCommand() *cobra.Command {
	command := &cobra.Command{Use: "rm [SESSION...]", Short: "Delete sessions, with their files, history and checkpoints", ValidArgsFunction: completeSession}
	selection := selectionFlags(command, "delete all")
	return onGateway(0, math.MaxInt, command, func(c *call) (failures error) {
		if selection.isGiven() == (len(c.args) > 0) {
			return misuse("name the sessions to delete, or else give --label or --parent")
		} else if selection.isGiven() {
			return deleteSelected(c, selection)
		}
		// All are found first: a deletion could make an ambiguous prefix pass.
		var sessions []*client.Session
		for _, prefix := range c.args {
			session, err := c.session(prefix)
			if err != nil {
				return err
			}
			sessions = append(sessions, session)
		}
		deleted := []string{}
		for _, session := range sessions {
			if err := session.Delete(c); err != nil {
				failures = errors.Join(failures, err)
			} else {
				deleted = append(deleted, session.ID())
			}
		}
		return errors.Join(failures, c.printList(deleted, nil, nil))
	})
}
