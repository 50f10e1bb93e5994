package client

import (
	"context"
	"net/http"
)

// MainContext is the id under which the session's own kernel is listed among its contexts.
const MainContext = "main"

// A ContextState says what a context's kernel is doing.
type ContextState string

// The states of a context.
const (
	ContextIdle ContextState = "idle"
	ContextBusy ContextState = "busy"
	// ContextStopped has no kernel, and starts one for its next code.
	ContextStopped ContextState = "stopped"
)

// A Context is a further kernel in a session's sandbox. It shares the session's files, and has
// variables and a queue of its own. [ExecuteOptions] choose one.
type Context struct {
	ID         string       `json:"id"`
	Language   string       `json:"language"`
	Kernelspec string       `json:"kernelspec"`
	Dir        string       `json:"cwd"`
	User       string       `json:"user"`
	State      ContextState `json:"state"`
	// Default marks the one that its kernelspec has without being asked.
	Default bool `json:"default"`
}

// ContextOptions describe a new context. By default it is like the session's own kernel.
type ContextOptions struct {
	// Language or Kernelspec chooses among the image's kernels.
	Language   string `json:"language,omitempty"`
	Kernelspec string `json:"kernelspec,omitempty"`
	// Dir is the working directory, which is made if it is missing.
	Dir string `json:"cwd,omitempty"`
	// User is "user", or "root" in a session that has sudo.
	User string `json:"user,omitempty"`
}

// CreateContext adds a context, and returns once its kernel has started.
func (s *Session) CreateContext(ctx context.Context, o *ContextOptions) (*Context, error) {
	return fetch[Context](ctx, s.client, s.post("/contexts", orZero(o)))
}

// Contexts lists the session's own kernel, a default context for each other kernelspec, and those that were created.
func (s *Session) Contexts(ctx context.Context) ([]Context, error) {
	return fetchList[Context](ctx, s.client, s.get("/contexts", nil), "contexts")
}

// RestartContext gives a context a new kernel, without the variables.
func (s *Session) RestartContext(ctx context.Context, id string) error {
	return s.client.send(ctx, s.post("/contexts"+segment(id)+"/restart", nil))
}

// DeleteContext ends a context, with its executions and the processes that it started.
func (s *Session) DeleteContext(ctx context.Context, id string) error {
	return s.client.send(ctx, s.call(http.MethodDelete, "/contexts"+segment(id), nil, nil))
}
