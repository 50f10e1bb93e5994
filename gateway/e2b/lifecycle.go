package e2b

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/kernels"
)

const (
	defaultTimeout = 5 * time.Minute
	maxSeconds     = 1<<31 - 1
)

type timeoutField struct {
	Timeout *float64 `json:"timeout"`
}

func (t timeoutField) timeout() (time.Duration, error) {
	switch {
	case t.Timeout == nil:
		return defaultTimeout, nil
	case *t.Timeout < 0 || *t.Timeout > maxSeconds:
		return 0, web.Errorf(http.StatusBadRequest, "timeout must be from 0 to %d seconds, not %v", maxSeconds, *t.Timeout)
	}
	// To E2B zero is now; to a session it is never.
	return max(time.Duration(*t.Timeout*float64(time.Second)), time.Nanosecond), nil
}

func readTimeout(w http.ResponseWriter, r *web.Request, body interface{ timeout() (time.Duration, error) }) (time.Duration, error) {
	if err := web.ReadLenientJSON(w, r, body); err != nil {
		return 0, err
	}
	return body.timeout()
}

type memoryField struct {
	Memory *bool `json:"memory"`
}

func isFalse(given *bool) bool { return given != nil && !*given }

// endOf is when the timeout comes, which pauses some sandboxes and kills the rest. It is zero for never.
func endOf(view kernels.View) time.Time {
	if at := view.Pause.At; !at.IsZero() && (view.Expires.IsZero() || at.Before(view.Expires)) {
		return at
	}
	return view.Expires
}

func applyTimeout(k *kernels.Kernel, timeout time.Duration) error {
	if plan := k.View().Pause.PausePlan; plan.After > 0 {
		plan.After = timeout
		return k.Update(kernels.Settings{Pause: &plan})
	}
	return k.Update(kernels.Settings{Lifetime: &timeout})
}

func setTimeout(w http.ResponseWriter, r *web.Request, k *kernels.Kernel) error {
	timeout, err := readTimeout(w, r, &timeoutField{})
	if err != nil {
		return err
	} else if k.View().IsPaused() {
		return web.Errorf(http.StatusConflict, "a paused sandbox has no timeout; connect to it with one")
	}
	return web.NoContent(w, applyTimeout(k, timeout))
}

func pause(w http.ResponseWriter, r *web.Request, k *kernels.Kernel) error {
	var body memoryField
	if err := web.ReadLenientJSON(w, r, &body); err != nil {
		return err
	} else if k.View().IsPaused() {
		return web.Errorf(http.StatusConflict, "the sandbox is already paused")
	}
	// A caller who stops waiting must not leave it restarted and not paused.
	err := k.Pause(context.WithoutCancel(r.Context()), isFalse(body.Memory))
	if errors.Is(err, kernels.ErrConflict) { // the SDKs would read 409 as "already paused"
		return web.Errorf(http.StatusBadRequest, "%v", err)
	}
	return web.NoContent(w, err)
}

// connect wakes a sandbox. It never brings a running one's end nearer.
func (f *face) connect(w http.ResponseWriter, r *web.Request, k *kernels.Kernel) error {
	var body struct {
		timeoutField
		memoryField
	}
	timeout, err := readTimeout(w, r, &body)
	if err != nil {
		return err
	}
	before := k.View()
	if err := k.Resume(r.Context(), isFalse(body.Memory)); err != nil {
		return err
	}
	if end := endOf(before); before.IsPaused() || (!end.IsZero() && time.Until(end) < timeout) {
		if err := applyTimeout(k, timeout); err != nil {
			return err
		}
	}
	if err := addSigner(r, k); err != nil {
		return err
	}
	return web.WriteJSON(w, http.StatusOK, f.grant(r, k.View()))
}
