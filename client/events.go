package client

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"time"
)

// resumeFor is how long a wait outlasts a gateway that can't be reached.
const resumeFor = 30 * time.Second

// errStreamDone is how a handler of events says that it has had the last one.
var errStreamDone = errors.New("the stream is complete")

// An eventStream reads server-sent events, and can be read again from where it broke.
type eventStream struct {
	request request
	handle  func(name string, data []byte) error
	lastID  string
}

func (s *eventStream) read(ctx context.Context, c *Client) error {
	s.request.header = http.Header{"Accept": {"text/event-stream"}}
	if s.lastID != "" {
		s.request.header.Set("Last-Event-ID", s.lastID)
	}
	response, err := c.open(ctx, s.request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	lines := bufio.NewScanner(response.Body)
	lines.Buffer(nil, maxAnswerBytes)
	var name string
	var data []byte
	for id := s.lastID; lines.Scan(); {
		field, value, _ := bytes.Cut(lines.Bytes(), []byte(":"))
		switch value = bytes.TrimPrefix(value, []byte(" ")); {
		case string(field) == "event":
			name = string(value)
		case string(field) == "id":
			id = string(value)
		case string(field) == "data": // a gateway sends one line of it
			data = append(data[:0], value...)
		case len(lines.Bytes()) > 0 || name == "":
		case name == "error":
			return parseError(0, data)
		default:
			if err := s.handle(name, data); errors.Is(err, errStreamDone) {
				return nil
			} else if err != nil {
				return err
			}
			name, s.lastID = "", id
		}
	}
	switch err := lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return errTooLarge
	case err != nil:
		return lost(ctx, err)
	}
	return lost(ctx, io.ErrUnexpectedEOF)
}

// resume repeats an attempt that is safe to repeat, for as long as the gateway is
// only briefly away.
func resume(ctx context.Context, attempt func() error) error { return retry(ctx, mayPass, attempt) }

// retry repeats an attempt whose error calls for that, until it has failed at once for resumeFor.
func retry(ctx context.Context, shouldRepeat func(error) bool, attempt func() error) error {
	const longestPause = time.Second
	var giveUp time.Time
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, longestPause) {
		began := time.Now()
		err := attempt()
		if !shouldRepeat(err) {
			return err
		}
		if giveUp.IsZero() || (time.Since(began) > longestPause && !isDialFailure(err)) {
			giveUp = time.Now().Add(resumeFor)
		}
		if time.Now().After(giveUp) {
			return err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func mayPass(err error) bool {
	if refused, ok := errors.AsType[*Error](err); ok && refused.isFinal {
		return false
	}
	return errors.Is(err, ErrUnreachable) || errors.Is(err, ErrBusy)
}

// hadNoEffect tells the failures that may pass, and after which any request is safe to repeat.
func hadNoEffect(err error) bool {
	refused, ok := errors.AsType[*Error](err)
	return (ok && refused.StatusCode == http.StatusTooManyRequests) || isDialFailure(err)
}

func isDialFailure(err error) bool {
	failure, ok := errors.AsType[*net.OpError](err)
	return ok && failure.Op == "dial"
}

// lingering gives a context that ends a while after ctx, for what must be finished
// or undone although the caller has given up.
func lingering(ctx context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(grace, cancel) })
	return longer, func() {
		stop()
		cancel()
	}
}
