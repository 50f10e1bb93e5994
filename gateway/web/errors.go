package web

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strconv"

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
	case errors.Is(err, kernels.ErrConflict), errors.Is(err, session.ErrRunning):
		return http.StatusConflict
	case errors.Is(err, kernels.ErrBusy), errors.Is(err, session.ErrUnavailable):
		return http.StatusServiceUnavailable
	case errors.Is(err, kernels.ErrQuota):
		return http.StatusTooManyRequests
	case errors.Is(err, kernels.ErrStorage):
		return http.StatusInsufficientStorage
	}
	return http.StatusInternalServerError
}

// WriteError answers in Jupyter's form, which JupyterLab shows to its user.
func WriteError(w http.ResponseWriter, err error) {
	status := StatusOf(err)
	if status == http.StatusServiceUnavailable || status == http.StatusTooManyRequests {
		var explicit statusError
		errors.As(err, &explicit)
		w.Header().Set("Retry-After", strconv.Itoa(cmp.Or(explicit.retryAfter, 2)))
	}
	_ = WriteJSON(w, status, map[string]string{"reason": http.StatusText(status), "message": err.Error()}) // strings always encode
}
