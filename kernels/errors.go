package kernels

import (
	"errors"
	"slices"
	"syscall"

	"github.com/cellblock/cellblock/internal/refusal"
)

// The kinds of refusal. Test for them with errors.Is; the error's own text names
// the cause.
var (
	ErrNotFound = errors.New("not found")
	ErrInvalid  = errors.New("invalid request")
	ErrConflict = errors.New("not possible in this state")
	// ErrForbidden is what the profile or the token doesn't allow.
	ErrForbidden = errors.New("not allowed")
	// ErrBusy passes with time: a full queue or node, or a stopping gateway.
	ErrBusy = errors.New("try again later")
	// ErrQuota is a tenant's quota.
	ErrQuota = errors.New("over quota")
	// ErrStorage is a full disk or quota.
	ErrStorage = errors.New("out of storage")
)

// Refuse makes an error of a kind, with a text of its own.
func Refuse(kind error, format string, args ...any) error {
	return refusal.New(kind, format, args...)
}

var (
	errDeleted  = Refuse(ErrNotFound, "the session was deleted")
	errStopping = Refuse(ErrBusy, "the gateway is stopping")
)

// isPassing tells a lack of room, which will pass, from a fault.
func isPassing(err error) bool {
	return slices.ContainsFunc([]error{ErrBusy, ErrQuota, ErrStorage, syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM},
		func(kind error) bool { return errors.Is(err, kind) })
}
