package remote

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/cellblock/cellblock/internal/render"
	"github.com/cellblock/cellblock/internal/wait"
	"github.com/cellblock/cellblock/sandbox/link"
)

const (
	// StartTag marks an image's start command in the guest's table.
	StartTag = "cellblock-start"

	// readyVariable, in an image's or a session's environment, is how long its start may take.
	readyVariable       = "CELLBLOCK_READY_SECONDS"
	defaultReadySeconds = 60
	// maxReadySeconds lets a boot try twice: for a template, and then by itself.
	maxReadySeconds = 120

	// settleTime is how long a start command that has no check is watched for a failure.
	settleTime     = 500 * time.Millisecond
	startupPoll    = 20 * time.Millisecond
	maxCheckPause  = 500 * time.Millisecond
	lastWordsBytes = 1500
)

// A StartupError is a start command that failed, or a readiness check that never passed.
type StartupError struct{ Text string }

func (e *StartupError) Error() string { return e.Text }

// RunStartup starts the script start in the background, and repeats the script ready until that
// succeeds. Either may be empty. A start command may end with code 0, as one that leaves a daemon
// does. After a *StartupError it is left as it is, so that its output can still be read.
func (c *Client) RunStartup(ctx context.Context, start, ready string) error {
	limit, err := readyLimit(c.session.Env[readyVariable])
	if err != nil {
		return err
	}
	s := startup{Client: c, deadline: time.Now().Add(limit)}
	if _, err := c.Stat(ctx, "/bin/sh"); CauseOf(err) == link.CauseNotFound {
		s.lacksShell = true
	}
	if start != "" {
		if s.server, err = s.launch(ctx, start, StartTag); err != nil {
			return err
		}
	}
	if ready == "" {
		return s.watch(ctx, settleTime)
	}
	said := ""
	for pause := startupPoll; time.Now().Before(s.deadline); pause = min(2*pause, maxCheckPause) {
		hasPassed, outcome, err := s.check(ctx, ready, said)
		if err != nil || hasPassed {
			return err
		}
		if err := s.watch(ctx, pause); err != nil {
			return err
		}
		said = outcome
	}
	text := fmt.Sprintf("the image's readiness check %.200q did not pass within %v s, which %s can change. %s", ready, limit.Seconds(), readyVariable, said)
	if start != "" {
		text += "\nThe start command " + s.lastWords(ctx, s.server)
	}
	return &StartupError{text}
}

func readyLimit(setting string) (time.Duration, error) {
	if setting = strings.TrimSpace(setting); setting == "" {
		return defaultReadySeconds * time.Second, nil
	}
	seconds, err := strconv.Atoi(setting)
	if err != nil || seconds < 1 || seconds > maxReadySeconds {
		return 0, &StartupError{fmt.Sprintf("%s must be a whole number from 1 to %d, not %.40q", readyVariable, maxReadySeconds, setting)}
	}
	return time.Duration(seconds) * time.Second, nil
}

type startup struct {
	*Client
	deadline   time.Time
	lacksShell bool
	server     link.Command // zero without a start command
}

func (s *startup) launch(ctx context.Context, script, tag string) (link.Command, error) {
	spec := link.CommandSpec{Script: script, Tag: tag}
	if s.lacksShell {
		if spec.Argv = plainWords(script); len(spec.Argv) == 0 {
			return link.Command{}, &StartupError{fmt.Sprintf("the image has no /bin/sh to run %.200q, which is more than a program and its arguments", script)}
		}
	}
	command, err := s.Start(ctx, Launch{CommandSpec: spec})
	if _, isRefusal := errors.AsType[*Error](err); isRefusal {
		err = &StartupError{fmt.Sprintf("the image's %.200q could not be started: %v", script, err)}
	}
	return command, err
}

// watch looks at the start command for a while, and at least once. It fails if that does.
func (s *startup) watch(ctx context.Context, length time.Duration) (err error) {
	for end := time.Now().Add(length); ; {
		if s.server.ID != "" && s.server.Exit == nil {
			if s.server, err = s.Command(ctx, s.server.ID); err != nil {
				return err
			}
		}
		if exit := s.server.Exit; exit != nil && exit.Code != 0 {
			return &StartupError{fmt.Sprintf("the image's start command %.200q ended with exit code %d. It %s", s.server.Text, exit.Code, s.lastWords(ctx, s.server))}
		}
		if !time.Now().Before(end) {
			return nil
		}
		if !wait.Sleep(ctx, startupPoll) {
			return context.Cause(ctx)
		}
	}
}

// check runs the readiness check once, and describes a failure. A run that the deadline
// cuts short tells less than the one before it, which said describes.
func (s *startup) check(ctx context.Context, script, said string) (hasPassed bool, outcome string, err error) {
	run, err := s.launch(ctx, script, "")
	if err != nil {
		return false, "", err
	}
	id := run.ID
	defer func() { _ = s.Forget(ctx, id) }() // else it only stays in the list
	for err == nil && run.Exit == nil && time.Now().Before(s.deadline) {
		if err = s.watch(ctx, startupPoll); err == nil {
			run, err = s.Command(ctx, id)
		}
	}
	switch {
	case err != nil:
		return false, "", err
	case run.Exit == nil && said != "":
		return false, said, nil
	case run.Exit == nil:
		return false, "It never ended, and " + s.lastWords(ctx, run), nil
	case run.Exit.Code != 0:
		return false, fmt.Sprintf("It last ended with exit code %d, and %s", run.Exit.Code, s.lastWords(ctx, run)), nil
	}
	return true, "", s.watch(ctx, 0)
}

// lastWords ends a sentence with the end of a command's output.
func (s *startup) lastWords(ctx context.Context, command link.Command) string {
	var tail []byte
	isFull := errors.New("enough")
	_, err := s.Attach(ctx, &Reading{ID: command.ID, Offset: max(0, command.Written-lastWordsBytes), Take: func(piece link.Output, _ int64) error {
		if tail = append(tail, piece.Data...); len(tail) > lastWordsBytes {
			tail = tail[:lastWordsBytes]
			return isFull
		}
		return nil
	}})
	text := strings.TrimSpace(render.WithoutColours(strings.ReplaceAll(string(tail), "\r\n", "\n")))
	switch {
	case text != "":
		return "wrote:\n" + render.Inert(text, "\n\t")
	case err != nil && !errors.Is(err, isFull):
		return "wrote what could not be read."
	}
	return "wrote nothing."
}

// A piece of a word means the same to every shell: it is bare, quoted or one escaped character.
const wordPiece = `[\pL\pN_./:=,+@%-]+|'[^']*'|"[^"$\\` + "`" + `]*"|\\[^\n]`

var (
	piecePattern = regexp.MustCompile(wordPiece)
	wordPattern  = regexp.MustCompile(`(?:` + wordPiece + `)+`)
	plainScript  = regexp.MustCompile(`^(?:` + wordPiece + `|[ \t])*$`)
)

// plainWords splits a script that is only a program and its arguments. For any other it gives nil.
func plainWords(script string) (words []string) {
	if script = strings.TrimRight(script, "\r\n"); !plainScript.MatchString(script) {
		return nil
	}
	for _, word := range wordPattern.FindAllString(script, -1) {
		words = append(words, piecePattern.ReplaceAllStringFunc(word, func(piece string) string {
			switch piece[0] {
			case '\'', '"':
				return piece[1 : len(piece)-1]
			case '\\':
				return piece[1:]
			}
			return piece
		}))
	}
	if len(words) > 0 && words[0] == "exec" {
		return words[1:]
	}
	return words
}
