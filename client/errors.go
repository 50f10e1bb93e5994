package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
)

// The kinds of error. Test for them with errors.Is.
var (
	ErrInvalid      = errors.New("invalid request")
	ErrUnauthorized = errors.New("the token is missing or not valid")
	ErrForbidden    = errors.New("not allowed")
	ErrNotFound     = errors.New("not found")
	ErrConflict     = errors.New("not possible in this state")
	// ErrBusy is a full queue, node or quota, which may pass with time.
	ErrBusy = errors.New("try again later")
	// ErrStorage is a full disk.
	ErrStorage = errors.New("out of storage")
	// ErrUnreachable is a connection that failed or broke. The gateway may have
	// acted on the request.
	ErrUnreachable = errors.New("can't reach the gateway")
)

var errTooLarge = fmt.Errorf("the answer is over %d bytes", maxAnswerBytes)

var kinds = map[int]error{
	http.StatusBadRequest: ErrInvalid, http.StatusRequestEntityTooLarge: ErrInvalid,
	http.StatusUnauthorized: ErrUnauthorized, http.StatusForbidden: ErrForbidden,
	http.StatusNotFound: ErrNotFound, http.StatusConflict: ErrConflict,
	http.StatusTooManyRequests: ErrBusy, http.StatusServiceUnavailable: ErrBusy,
	http.StatusInsufficientStorage: ErrStorage,
}

// An Error is a gateway's refusal. It wraps the kind that its status stands for.
type Error struct {
	StatusCode int
	Message    string
	// isFinal marks the refusal that an execution has ended with, which no waiting changes.
	isFinal bool
}

func (e *Error) Error() string { return e.Message }

// Unwrap gives the error's kind, such as [ErrNotFound], or nil.
func (e *Error) Unwrap() error { return kinds[e.StatusCode] }

func refusal(response *http.Response) error {
	data, _ := io.ReadAll(io.LimitReader(response.Body, 64<<10)) // the status says enough
	return parseError(response.StatusCode, data)
}

// parseError reads an error's body. In a stream, status is 0 and the body has it.
func parseError(status int, data []byte) error {
	var body struct {
		Status          int
		Reason, Message string
		Final           bool
	}
	if json.Unmarshal(data, &body) != nil || body.Message == "" {
		body.Message = fmt.Sprintf("the answer was %d %s, and is not a Cellblock gateway's", status, http.StatusText(status))
	}
	if status == 0 {
		status = body.Status
	}
	for code := http.StatusBadRequest; status == 0 && code < 600; code++ {
		if body.Reason != "" && http.StatusText(code) == body.Reason {
			status = code
		}
	}
	return &Error{status, body.Message, body.Final}
}

// lost explains a failure of the connection.
func lost(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	if source, ok := errors.AsType[sourceError](err); ok {
		return source.error
	}
	return fmt.Errorf("%w: %w", ErrUnreachable, err)
}

// A source is the caller's data for an upload, whose failure is not the gateway's.
type source struct{ io.Reader }

type sourceError struct{ error }

func (s source) Read(p []byte) (int, error) {
	n, err := s.Reader.Read(p)
	if err != nil && err != io.EOF {
		err = sourceError{err}
	}
	return n, err
}
