package web

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/cellblock/cellblock/internal/budget"
	"github.com/cellblock/cellblock/internal/refusal"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/session"
)

type statusError struct {
	status int
	text   string
	// retryAfter is in seconds.
	retryAfter int
}

func (e statusError) Error() string { return e.text }

// Errorf makes an error that is answered with the given status.
func Errorf(status int, format string, args ...any) error {
	return statusError{status: status, text: fmt.Sprintf(format, args...)}
}

// A Final is an error that is kept as an outcome. Asking for that outcome again gives
// the same, even if the cause, such as a full node, has passed.
type Final struct{ Cause error }

func (f Final) Error() string { return f.Cause.Error() }
func (f Final) Unwrap() error { return f.Cause }

// DescribeError gives an error's body, in Jupyter's form, which JupyterLab shows to its user.
func DescribeError(err error) map[string]any {
	body := map[string]any{"reason": http.StatusText(StatusOf(err)), "message": err.Error()}
	if errors.As(err, &Final{}) {
		body["final"] = true
	}
	return body
}

// StatusOf is the HTTP status that an error is answered with.
func StatusOf(err error) int {
	var explicit statusError
	switch {
	case errors.As(err, &explicit):
		return explicit.status
	case errors.Is(err, kernels.ErrNotFound), errors.Is(err, session.ErrNotFound):
		return http.StatusNotFound
	case errors.Is(err, kernels.ErrInvalid):
		return http.StatusBadRequest
	case errors.Is(err, kernels.ErrForbidden):
		return http.StatusForbidden
	case errors.Is(err, kernels.ErrConflict), errors.Is(err, session.ErrRunning):
		return http.StatusConflict
	case errors.Is(err, kernels.ErrBusy), errors.Is(err, session.ErrUnavailable):
		return http.StatusServiceUnavailable
	case errors.Is(err, kernels.ErrQuota), errors.Is(err, budget.ErrFull):
		return http.StatusTooManyRequests
	case errors.Is(err, budget.ErrStalled):
		return http.StatusRequestTimeout
	case errors.Is(err, kernels.ErrStorage), refusal.IsDiskFull(err):
		return http.StatusInsufficientStorage
	}
	return http.StatusInternalServerError
}

// WriteError answers with an error's status and body.
func WriteError(w http.ResponseWriter, err error) {
	status := StatusOf(err)
	if status == http.StatusServiceUnavailable || status == http.StatusTooManyRequests {
		var explicit statusError
		errors.As(err, &explicit)
		w.Header().Set("Retry-After", strconv.Itoa(cmp.Or(explicit.retryAfter, 2)))
	}
	_ = WriteJSON(w, status, DescribeError(err)) // it always encodes
}
