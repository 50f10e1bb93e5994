package client

import (
	"context"
	"io"
	"net/http"
	"time"
)

// BuildOptions describe an image to build from a Dockerfile.
type BuildOptions struct {
	// Name is NAME or NAME:TAG. With no tag here or in Tags, the image gets the tag "default".
	Name string   `json:"name"`
	Tags []string `json:"tags,omitempty"`
	// Dockerfile is its text.
	Dockerfile string `json:"dockerfile"`
	// Context is what [Client.UploadContext] gave. It serves one build.
	Context string            `json:"context,omitempty"`
	Args    map[string]string `json:"args,omitempty"`
	// Target is the stage to build, by default the last.
	Target string `json:"target,omitempty"`
	// Kernel names the kernelspec to run, if the image has several.
	Kernel string `json:"kernel,omitempty"`
	// Start is a script that runs in the background of each session. Ready is one that is repeated until it
	// succeeds, before a session counts as started.
	Start string `json:"start,omitempty"`
	Ready string `json:"ready,omitempty"`
	// Profile gives the build its network and limits, and is by default the tenant's first.
	Profile string `json:"profile,omitempty"`
	NoCache bool   `json:"no_cache,omitempty"`
	// Logins are by registry, such as "ghcr.io". The gateway doesn't store them.
	Logins map[string]Login `json:"logins,omitempty"`
}

// A Login is a user's name and password at a registry.
type Login struct {
	Username string `json:"username"`
	Password string `json:"password"`
}

// A BuildState says how far a build has come.
type BuildState string

// The states of a build. Only one that E2B's SDKs have announced is ever waiting, for its steps.
const (
	BuildWaiting   BuildState = "waiting"
	BuildQueued    BuildState = "queued"
	BuildRunning   BuildState = "running"
	BuildSucceeded BuildState = "succeeded"
	BuildFailed    BuildState = "failed"
	BuildCancelled BuildState = "cancelled"
)

// HasEnded is true of the states that never change.
func (s BuildState) HasEnded() bool {
	return s == BuildSucceeded || s == BuildFailed || s == BuildCancelled
}

// A BuildInfo describes a build.
type BuildInfo struct {
	ID      string     `json:"id"`
	Name    string     `json:"name"`
	Tags    []string   `json:"tags"`
	Profile string     `json:"profile"`
	State   BuildState `json:"state"`
	Created time.Time  `json:"created"`
	Ended   time.Time  `json:"ended,omitzero"`
	// Image is the id of what it made.
	Image string `json:"image,omitempty"`
	// Error says why it failed, and Line at which line of the Dockerfile, if at any.
	Error string `json:"error,omitempty"`
	Line  int    `json:"line,omitempty"`
}

// A BuildLine is a line of a build's log.
type BuildLine struct {
	// Number counts from 1.
	Number int       `json:"number"`
	Time   time.Time `json:"time"`
	Text   string    `json:"text"`
	// IsOutput tells what a step printed from what the gateway says.
	IsOutput bool `json:"output,omitempty"`
}

// UploadContext sends the files that a Dockerfile copies, as a tar archive that may be compressed with gzip
// or zstd. It returns the value for [BuildOptions.Context].
func (c *Client) UploadContext(ctx context.Context, archive io.Reader) (string, error) {
	answer, err := fetch[struct{ ID string }](ctx, c, request{method: http.MethodPost, path: "/v1/builds/contexts", body: source{archive}, contentType: "application/x-tar"})
	return orZero(answer).ID, err
}

// StartBuild returns at once. The build goes on whatever becomes of the caller.
func (c *Client) StartBuild(ctx context.Context, o *BuildOptions) (*BuildInfo, error) {
	return fetch[BuildInfo](ctx, c, request{method: http.MethodPost, path: "/v1/builds", body: orZero(o)})
}

// Builds lists the tenant's latest builds, oldest first.
func (c *Client) Builds(ctx context.Context) ([]BuildInfo, error) {
	return fetchList[BuildInfo](ctx, c, request{method: http.MethodGet, path: "/v1/builds"}, "builds")
}

// BuildInfo describes one build.
func (c *Client) BuildInfo(ctx context.Context, id string) (*BuildInfo, error) {
	return fetch[BuildInfo](ctx, c, request{method: http.MethodGet, path: "/v1/builds" + segment(id)})
}

// FollowBuild waits for a build's end, across broken connections. It gives each line of the log once to
// onLine, which may be nil. A build that fails is not an error of the call: see [BuildInfo.State].
func (c *Client) FollowBuild(ctx context.Context, id string, onLine func(BuildLine)) (ended *BuildInfo, err error) {
	stream := &eventStream{request: request{method: http.MethodGet, path: "/v1/builds" + segment(id) + "/log"}}
	stream.handle = func(name string, data []byte) (err error) {
		switch name {
		case "line":
			line, err := decode[BuildLine](data)
			if err == nil && onLine != nil {
				onLine(*line)
			}
			return err
		case "end":
			if ended, err = decode[BuildInfo](data); err == nil {
				return errStreamDone
			}
		}
		return err
	}
	err = resume(ctx, func() error { return stream.read(ctx, c) })
	return ended, err
}

// CancelBuild asks a build to stop, which it does soon after. One that has ended stays as it is.
func (c *Client) CancelBuild(ctx context.Context, id string) error {
	return c.send(ctx, request{method: http.MethodPost, path: "/v1/builds" + segment(id) + "/cancel"})
}

// ClearBuildCache deletes the tenant's cached steps on the node that is called.
func (c *Client) ClearBuildCache(ctx context.Context) error {
	return c.send(ctx, request{method: http.MethodDelete, path: "/v1/builds/cache"})
}
