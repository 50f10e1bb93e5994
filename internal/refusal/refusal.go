// Package refusal makes errors that callers sort by kind and users read as text. It
// is the server's own package, with no promise of stability.
package refusal

import (
	"errors"
	"fmt"
	"syscall"
)

type refusal struct {
	kind error
	text string
}

func (r refusal) Error() string { return r.text }
func (r refusal) Unwrap() error { return r.kind }

// New makes an error that errors.Is matches with kind, but whose text leaves kind's out.
func New(kind error, format string, args ...any) error {
	return refusal{kind, fmt.Sprintf(format, args...)}
}

// IsDiskFull reports whether a write failed for lack of space, or of quota.
func IsDiskFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// Is reports whether err comes from New, and so is already worded for users.
func Is(err error) bool { return errors.As(err, &refusal{}) }
