package client

import (
	"context"
	"net/http"
)

// An Environment is what code finds in a session as it begins, in brief, as for a model's prompt.
type Environment struct {
	// HasKernel is false for an image that serves only commands, files and ports.
	HasKernel bool   `json:"has_kernel"`
	Language  string `json:"language,omitempty"`
	// Dir is the working directory.
	Dir string `json:"cwd"`
	// Packages are the image's best-known ones, and not all. Those that a session installs are not among them.
	Packages []Package `json:"packages"`
	// Start is the image's start command.
	Start string `json:"start,omitempty"`
}

// A Package is a library or a program.
type Package struct {
	Name    string `json:"name"`
	Version string `json:"version"`
}

// Environment describes the session that [Client.Create] would make of these options' Image and
// Workspace, without making it.
func (c *Client) Environment(ctx context.Context, o *CreateOptions) (*Environment, error) {
	query := queryOf("image", orZero(o).Image, "with_workspace", orZero(o).Workspace != "")
	return fetch[Environment](ctx, c, request{method: http.MethodGet, path: "/v1/environment", query: query})
}

// Environment describes the session's, without waking it.
func (s *Session) Environment(ctx context.Context) (*Environment, error) {
	return fetch[Environment](ctx, s.client, s.get("/environment", nil))
}
