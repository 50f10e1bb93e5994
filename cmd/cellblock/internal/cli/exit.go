package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/internal/render"
)

// The exit codes of the commands that call a gateway. The last two are timeout(1)'s and the shell's.
const (
	exitCodeFailed  = 1
	exitUsage       = 2
	exitNotFound    = 3
	exitUnreachable = 4
	exitDenied      = 5
	exitOther       = 6
	exitTimeout     = 124
	exitInterrupted = 130
)

// An exitError ends the program with a code. Without a cause, all has been said already.
type exitError struct {
	code  int
	cause error
}

func (e exitError) Error() string { return fmt.Sprint(e.cause) }

func misuse(format string, args ...any) error {
	return exitError{exitUsage, fmt.Errorf(format, args...)}
}

// ReportExit tells the user of a command's error, and gives the exit code.
func ReportExit(stderr io.Writer, err error) int {
	exit, isKnown := errors.AsType[exitError](err)
	if !isKnown {
		if exit = (exitError{1, err}); strings.HasPrefix(err.Error(), "unknown command") { // cobra's has no type
			exit.code = exitUsage
		}
	}
	if exit.cause != nil {
		_, _ = fmt.Fprintln(stderr, "cellblock:", render.Inert(exit.cause.Error(), "\n\t"))
	}
	return exit.code
}

func withExitCode(err error) error {
	if _, isKnown := errors.AsType[exitError](err); isKnown || err == nil {
		return err
	}
	switch {
	case errors.Is(err, context.Canceled):
		return exitError{exitInterrupted, errors.New("interrupted")}
	case errors.Is(err, client.ErrUnreachable):
		return exitError{exitUnreachable, fmt.Errorf("%w\nStart one with `cellblock serve`, or name it with --url", err)}
	case errors.Is(err, client.ErrNotFound), errors.Is(err, fs.ErrNotExist):
		return exitError{exitNotFound, err}
	case errors.Is(err, client.ErrUnauthorized):
		return exitError{exitDenied, fmt.Errorf("%w\nGive one with CELLBLOCK_TOKEN, --token, or the gateway's --data-dir", err)}
	case errors.Is(err, client.ErrForbidden):
		return exitError{exitDenied, err}
	case errors.Is(err, client.ErrInvalid):
		return exitError{exitUsage, err}
	}
	return exitError{exitOther, err}
}
