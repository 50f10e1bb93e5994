package client

import (
	"context"
	"net/http"
	"time"

	"github.com/cellblock/cellblock/internal/apibody"
)

// A Checkpoint is a session's memory and private files at one moment. Methods take
// one by its id or name, and "" stands for the newest.
type Checkpoint struct {
	ID      string    `json:"id"`
	Name    string    `json:"name"`
	Created time.Time `json:"created"`
	// Execution is the number of the last execution before it.
	Execution uint64 `json:"execution"`
	Bytes     int64  `json:"bytes"`
	// FormerName is the name that a later checkpoint took. This one goes when its room is needed.
	FormerName string `json:"former_name,omitempty"`
}

// Checkpoint saves the session once what is queued has run. The name may be empty.
func (s *Session) Checkpoint(ctx context.Context, name string) (*Checkpoint, error) {
	return fetch[Checkpoint](ctx, s.client, s.post("/checkpoints", apibody.NewCheckpoint{Name: name}))
}

// Checkpoints lists the session's checkpoints, oldest first.
func (s *Session) Checkpoints(ctx context.Context) ([]Checkpoint, error) {
	return fetchList[Checkpoint](ctx, s.client, s.get("/checkpoints", nil), "checkpoints")
}

// DeleteCheckpoint removes a checkpoint, which must be named.
func (s *Session) DeleteCheckpoint(ctx context.Context, checkpoint string) error {
	return s.client.send(ctx, s.call(http.MethodDelete, "/checkpoints"+segment(checkpoint), nil, nil))
}

// Rollback returns the session's memory and private files to a checkpoint.
func (s *Session) Rollback(ctx context.Context, checkpoint string) error {
	return s.client.send(ctx, s.post("/rollback", apibody.Rollback{Checkpoint: checkpoint}))
}

// RollbackBefore returns the session's memory and private files to just before an
// execution that its history marks as undoable.
func (s *Session) RollbackBefore(ctx context.Context, number uint64) error {
	return s.client.send(ctx, s.post("/rollback", apibody.Rollback{Before: &number}))
}

// ForkOptions say how to copy a session.
type ForkOptions struct {
	// Count is 1 by default.
	Count int `json:"count,omitempty"`
	// Checkpoint is copied in place of the present state.
	Checkpoint string `json:"checkpoint,omitempty"`
	// Before is the number of an undoable execution. The state just before it is copied.
	Before uint64 `json:"before,omitempty"`
	// Reseed gives each fork its own random numbers.
	Reseed bool `json:"reseed,omitempty"`
	// Labels are set on top of the session's.
	Labels map[string]string `json:"labels,omitempty"`
	// Lifetime is the time until the forks are deleted. By default they expire with the session.
	Lifetime time.Duration `json:"-"`
}

// Fork makes independent copies of the session. Each has the checkpoints in its past, and
// one named "fork-start" at which it began.
func (s *Session) Fork(ctx context.Context, o *ForkOptions) ([]*Session, error) {
	options := orZero(o)
	body := struct {
		ForkOptions
		apibody.Lifetime
	}{options, apibody.Lifetime{LifetimeSeconds: seconds(options.Lifetime)}}
	infos, err := fetchList[SessionInfo](ctx, s.client, s.post("/fork", body), "sessions")
	var forks []*Session
	for _, info := range infos {
		forks = append(forks, s.client.Session(info.ID))
	}
	return forks, err
}

// Take makes the present state of one of the session's forks its own. The fork's executions join
// its history, and its own since the fork began are undone. The fork stays.
func (s *Session) Take(ctx context.Context, fork *Session) error {
	return s.client.send(ctx, s.post("/take", apibody.Take{Fork: fork.id}))
}

// A Publication is a saved session that new ones start from, by giving its name
// as their image.
type Publication struct {
	Name        string    `json:"name"`
	DisplayName string    `json:"display_name"`
	Created     time.Time `json:"created"`
	Parent      *Origin   `json:"parent"`
	Bytes       int64     `json:"bytes"`
}

// PublishOptions say what to publish.
type PublishOptions struct {
	Checkpoint string
	// DropMemory publishes the files alone, with a clean kernel.
	DropMemory bool
}

// Publish makes a publication of the session, which outlives it.
func (s *Session) Publish(ctx context.Context, name string, o *PublishOptions) (*Publication, error) {
	options := orZero(o)
	return fetch[Publication](ctx, s.client, s.post("/publish", apibody.NewPublication{Name: name, Checkpoint: options.Checkpoint, DropMemory: options.DropMemory}))
}

// Publications lists the caller's publications.
func (c *Client) Publications(ctx context.Context) ([]Publication, error) {
	return fetchList[Publication](ctx, c, request{method: http.MethodGet, path: "/v1/publications"}, "publications")
}

// Unpublish removes a publication. Sessions that came from it go on.
func (c *Client) Unpublish(ctx context.Context, name string) error {
	return c.send(ctx, request{method: http.MethodDelete, path: "/v1/publications" + segment(name)})
}
