package client

import (
	"context"
	"encoding/json"
	"net/http"
	"time"
)

// An ImageInfo is a name that sessions can start from.
type ImageInfo struct {
	Name string `json:"name"`
	// Tag is empty for the gateway's own images, which every tenant has. A name without a tag stands for
	// the tag "default".
	Tag string `json:"tag,omitempty"`
	ID  string `json:"id"`
	// Build is the one that made it, if the tenant did.
	Build   string    `json:"build,omitempty"`
	Bytes   int64     `json:"bytes"`
	Created time.Time `json:"created"`
	// HasKernel is false for an image whose sessions serve only commands, files and ports.
	HasKernel bool   `json:"has_kernel"`
	Language  string `json:"language,omitempty"`
}

// ImageDetails are all that an image says of itself.
type ImageDetails struct {
	ImageInfo
	// User is "root", or empty for the session's user.
	User    string            `json:"user,omitempty"`
	WorkDir string            `json:"workdir,omitempty"`
	Start   string            `json:"start,omitempty"`
	Ready   string            `json:"ready,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
	// Kernel is Jupyter's kernel.json.
	Kernel json.RawMessage `json:"kernel,omitempty"`
	// Lock holds exact versions, by package manager and then by package.
	Lock map[string]map[string]string `json:"lock,omitempty"`
}

// Images lists the gateway's images and the tenant's, each tag apart.
func (c *Client) Images(ctx context.Context) ([]ImageInfo, error) {
	return fetchList[ImageInfo](ctx, c, request{method: http.MethodGet, path: "/v1/images"}, "images")
}

// Image describes NAME or NAME:TAG.
func (c *Client) Image(ctx context.Context, name string) (*ImageDetails, error) {
	return fetch[ImageDetails](ctx, c, request{method: http.MethodGet, path: "/v1/images" + segment(name)})
}

// TagImage gives more tags to one of the tenant's images, and takes them from any other of its name.
func (c *Client) TagImage(ctx context.Context, name string, tags ...string) error {
	return c.send(ctx, request{method: http.MethodPost, path: "/v1/images" + segment(name) + "/tags", body: map[string][]string{"tags": tags}})
}

// DeleteImage removes NAME:TAG, or NAME with all of its tags. Sessions keep the image that they have.
func (c *Client) DeleteImage(ctx context.Context, name string) error {
	return c.send(ctx, request{method: http.MethodDelete, path: "/v1/images" + segment(name)})
}
