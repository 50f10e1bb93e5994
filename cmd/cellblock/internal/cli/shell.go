package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/internal/render"
)

func shellCommand() *cobra.Command {
	var o client.CommandOptions
	command := &cobra.Command{
		Use: "shell SESSION [-- COMMAND...]", Short: "Open a terminal in a session, or run a command there",
		Long:    "Open a terminal in a session, or run a command there, and exit with its code.\nOne word is a shell script, and several are a program and its arguments.",
		Example: "  cellblock shell 3f2a\n  cellblock shell 3f2a -- wc -l sales.csv\n  cellblock shell 3f2a 'ls *.csv | head'",
	}
	command.Flags().StringVar(&o.Dir, "cwd", "", "`folder` to start in")
	command.Flags().DurationVarP(&o.Timeout, "timeout", "t", 0, "time until a command is killed (default: never)")
	command.Flags().StringVarP(&o.User, "user", "u", "", "`account` to act as: user or root")
	wantsTTY := command.Flags().Bool("tty", false, "give a command a terminal")
	return onSession(math.MaxInt, command, func(c *call, session *client.Session) error {
		words := c.args
		if len(words) > 1 {
			for i, word := range words {
				words[i] = render.ShellWord(word)
			}
		}
		script := strings.Join(words, " ")
		if !*wantsTTY && (script != "" || !isTerminal(c.stdin)) {
			return runInShell(c, session, cmp.Or(script, `exec "$0"`), o)
		}
		if c.isJSON || o.Timeout != 0 {
			return misuse("--json and --timeout need a command without a terminal")
		}
		return openShell(c, session, client.TerminalOptions{Dir: o.Dir, User: o.User, Command: script, KeepAwake: script != ""})
	})
}

func runInShell(c *call, session *client.Session, script string, o client.CommandOptions) error {
	o.KeepStdin = !isTerminal(c.stdin)
	command, err := session.StartCommand(c, script, &o)
	if err != nil {
		return err
	}
	following, abandon := context.WithCancelCause(c)
	defer abandon(nil)
	if o.KeepStdin {
		go func() {
			if err := feed(following, command, c.stdin); err != nil {
				abandon(fmt.Errorf("the command was stopped, since its input could not all be sent: %w", err))
			}
		}()
	}
	var keptOut, keptErr strings.Builder
	stdout, stderr := forScreen(c.stdout), forScreen(c.stderr)
	if c.isJSON {
		stdout, stderr = &keptOut, &keptErr
	}
	info, err := command.Follow(following, stdout, stderr)
	if info == nil {
		if c.Err() == nil {
			err = cmp.Or(context.Cause(following), err)
		}
		ctx, cancel := context.WithTimeout(context.WithoutCancel(c), 10*time.Second)
		defer cancel()
		if errors.Is(err, client.ErrConflict) || errors.Is(err, client.ErrNotFound) { // it is gone already
			return err
		}
		return errors.Join(err, command.Delete(ctx))
	}
	if c.isJSON {
		err = cmp.Or(c.printJSON(client.CommandResult{CommandInfo: *info, Stdout: keptOut.String(), Stderr: keptErr.String(), Truncated: err != nil}), err)
	}
	return cmp.Or(err, exitAs(info))
}

// feed ends the command's input only if all of it was sent, or a part would pass for the whole.
func feed(ctx context.Context, command *client.Command, input io.Reader) error {
	err := command.Feed(ctx, input)
	if err == nil || errors.Is(err, syscall.EBADF) { // nohup leaves an input that can't be read
		err = command.CloseStdin(ctx)
	}
	if errors.Is(err, client.ErrConflict) { // a command may end without reading its input
		return nil
	}
	return err
}

func exitAs(info *client.CommandInfo) error {
	switch {
	case info.TimedOut:
		return exitError{exitTimeout, errors.New("the command was killed at its timeout")}
	case info.ExitCode != 0:
		return exitError{code: info.ExitCode}
	}
	return nil
}

func openShell(c *call, session *client.Session, o client.TerminalOptions) error {
	keyboard, resized := int(os.Stdin.Fd()), make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	defer signal.Stop(resized)
	o.Cols, o.Rows, _ = term.GetSize(keyboard) // without a terminal, the defaults serve
	terminal, err := session.OpenTerminal(c, &o)
	if err != nil {
		return err
	}
	defer terminal.Close()
	if term.IsTerminal(keyboard) {
		before, err := term.MakeRaw(keyboard)
		if err != nil {
			return err
		}
		defer func() { _ = term.Restore(keyboard, before) }() // it fails only if the terminal has gone
	}
	// A failure to send shows as a failure to read.
	go func() { _, _ = io.Copy(terminal, c.stdin) }()
	ended := make(chan error, 1)
	go func() {
		_, err := io.Copy(c.stdout, terminal)
		ended <- err
	}()
	for {
		select {
		case <-resized:
			if cols, rows, err := term.GetSize(keyboard); err == nil && rows > 0 && cols > 0 {
				_ = terminal.Resize(rows, cols)
			}
		case err := <-ended:
			if err != nil {
				return err
			}
			return exitAs(terminal.Exit())
		case <-c.Done():
			return c.Err()
		}
	}
}
