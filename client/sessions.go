package client

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/cellblock/cellblock/internal/apibody"
)

// A State is what a session is doing.
type State string

// The states of a session. One that is hibernated wakes when it is used.
const (
	StateStarting   State = "starting"
	StateIdle       State = "idle"
	StateBusy       State = "busy"
	StateHibernated State = "hibernated"
	StateDead       State = "dead"
)

// A Session is the handle of one kernel in its sandbox.
type Session struct {
	client *Client
	id     string
	user   string
}

// SessionInfo describes a session at one moment.
type SessionInfo struct {
	ID       string `json:"id"`
	Image    string `json:"image"`
	ImageID  string `json:"image_id"`
	Language string `json:"language"`
	Profile  string `json:"profile,omitempty"`
	State    State  `json:"state"`
	// Reason says why a session is dead.
	Reason string `json:"reason,omitempty"`
	// Notice tells of a loss of state, or a refusal, that no cell has shown yet.
	Notice string `json:"notice,omitempty"`
	// Tuning is nil unless the kernel reports it, as Python's do.
	Tuning *Tuning `json:"tuning,omitempty"`
	// Node names the session's node, in a cluster.
	Node      string            `json:"node,omitempty"`
	Labels    map[string]string `json:"labels"`
	Limits    Limits            `json:"limits"`
	Network   Network           `json:"network"`
	Traffic   Traffic           `json:"traffic,omitzero"`
	Workspace string            `json:"workspace,omitempty"`
	DataSets  []string          `json:"data_sets,omitempty"`
	Usage     Usage             `json:"usage"`
	KeepAwake bool              `json:"keep_awake"`
	Sudo      bool              `json:"sudo"`
	// Parent is set for a fork.
	Parent       *Origin   `json:"parent,omitempty"`
	Executions   uint64    `json:"executions"`
	Queued       int       `json:"queued"` // cells and other requests that wait their turn
	Connections  int       `json:"connections"`
	Created      time.Time `json:"created"`
	LastActivity time.Time `json:"last_activity"`
	// Expires is zero for a session without a lifetime.
	Expires time.Time `json:"expires,omitzero"`
	// Paused goes with StateHibernated.
	Paused bool          `json:"paused,omitempty"`
	Pause  *PlannedPause `json:"pause,omitempty"`
}

// Tuning says whether a Python kernel has the quick message path, and if not why.
type Tuning struct {
	On     bool   `json:"on"`
	Reason string `json:"reason,omitempty"`
}

// Usage is what a session consumes.
type Usage struct {
	MemoryBytes int64   `json:"memory_bytes"`
	CPUSeconds  float64 `json:"cpu_seconds"`
}

// An Origin is the point in another session that something was copied from.
type Origin struct {
	Session    string `json:"session"`
	Checkpoint string `json:"checkpoint,omitempty"`
	Execution  uint64 `json:"execution"`
}

// Network says what a session may reach. The zero value allows nothing.
type Network struct {
	// Allow holds hosts, such as "example.com:443" or "*.example.com", and presets, such as "pypi".
	Allow []string `json:"allow,omitempty"`
	// Private holds the addresses and ranges, not public, that an allowed host may have.
	Private []string `json:"private,omitempty"`
}

// CreateOptions describe a new session.
type CreateOptions struct {
	// Image names an image or a publication.
	Image string `json:"image,omitempty"`
	// Profile names the operator's set of limits and rules to start from.
	Profile string            `json:"profile,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
	Dir     string            `json:"cwd,omitempty"`
	Labels  map[string]string `json:"labels,omitempty"`
	Limits  Limits            `json:"limits,omitzero"`
	// Network is the profile's if nil.
	Network *Network `json:"network,omitempty"`
	Traffic *Traffic `json:"traffic,omitempty"`
	// Record keeps the session's HTTP exchanges.
	Record bool `json:"record,omitempty"`
	// Replay is the id of a session that recorded, whose answers take the network's place.
	Replay string `json:"replay,omitempty"`
	// Workspace names a shared folder to use in place of a private one.
	Workspace string `json:"workspace,omitempty"`
	// DataSets names read-only folders to mount.
	DataSets []string `json:"data_sets,omitempty"`
	// Lifetime is the time until the session is deleted.
	Lifetime time.Duration `json:"-"`
	Pause    *PausePlan    `json:"pause,omitempty"`
	// KeepAwake stops an idle session from hibernating.
	KeepAwake bool `json:"keep_awake,omitempty"`
	// Sudo lets the session's code become root.
	Sudo bool `json:"sudo,omitempty"`
}

// Create makes a session, and returns once it is ready.
func (c *Client) Create(ctx context.Context, o *CreateOptions) (*Session, error) {
	options := orZero(o)
	body := struct {
		CreateOptions
		apibody.Lifetime
	}{options, apibody.Lifetime{LifetimeSeconds: seconds(options.Lifetime)}}
	info, err := fetch[SessionInfo](ctx, c, request{method: http.MethodPost, path: "/v1/sessions", body: body})
	if err != nil {
		return nil, err
	}
	return c.Session(info.ID), nil
}

// Session gives the handle of an existing session. It makes no request.
func (c *Client) Session(id string) *Session { return &Session{client: c, id: id} }

// ListOptions select sessions.
type ListOptions struct {
	// Labels are each "NAME" or "NAME=VALUE", and must all hold.
	Labels []string
	// Parent is the id of the session that they were forked from.
	Parent string
}

func (o ListOptions) request(method string) request {
	query := queryOf("parent", o.Parent)
	query["label"] = o.Labels
	return request{method: method, path: "/v1/sessions", query: query}
}

// List describes the caller's sessions, without waking any.
func (c *Client) List(ctx context.Context, o *ListOptions) ([]SessionInfo, error) {
	return fetchList[SessionInfo](ctx, c, orZero(o).request(http.MethodGet), "sessions")
}

// DeleteSessions deletes those that [Client.List] would give, and returns their ids. Options that
// name no label and no parent are refused. If some can't be deleted, it returns the rest with an error.
func (c *Client) DeleteSessions(ctx context.Context, o ListOptions) (deleted []string, err error) {
	answer, err := fetch[apibody.Deletions](ctx, c, o.request(http.MethodDelete))
	if err != nil {
		return nil, err
	}
	for _, failed := range answer.Failed {
		err = errors.Join(err, fmt.Errorf("session %s: %w", failed.ID, &Error{StatusCode: failed.Status, Message: failed.Message}))
	}
	return answer.Deleted, err
}

// ID is the session's id, which is also its Jupyter kernel id.
func (s *Session) ID() string { return s.id }

func (s *Session) get(route string, query url.Values) request {
	return request{method: http.MethodGet, path: "/v1/sessions" + segment(s.id) + route, query: s.withUser(route, query)}
}

func (s *Session) call(method, route string, query url.Values, body any) request {
	r := s.get(route, query)
	r.method, r.body = method, body
	return r
}

func (s *Session) post(route string, body any) request {
	return s.call(http.MethodPost, route, nil, body)
}

// Info describes the session, without waking it.
func (s *Session) Info(ctx context.Context) (*SessionInfo, error) {
	return fetch[SessionInfo](ctx, s.client, s.get("", nil))
}

// Changes are what [Session.Update] sets. A nil field stays as it is.
type Changes struct {
	// Labels replace the session's.
	Labels    map[string]string `json:"labels,omitzero"`
	KeepAwake *bool             `json:"keep_awake,omitempty"`
	// Lifetime counts from now. Zero removes it.
	Lifetime *time.Duration `json:"-"`
	Pause    *PausePlan     `json:"pause,omitempty"`
	Network  *Network       `json:"network,omitempty"`
	Limits   *Limits        `json:"limits,omitempty"`
}

// Update changes the session's settings.
func (s *Session) Update(ctx context.Context, changes Changes) (*SessionInfo, error) {
	body := struct {
		Changes
		apibody.Lifetime
	}{Changes: changes}
	if changes.Lifetime != nil {
		body.LifetimeSeconds = new(changes.Lifetime.Seconds())
	}
	return fetch[SessionInfo](ctx, s.client, s.call(http.MethodPatch, "", nil, body))
}

// Delete removes the session with its files, history and checkpoints.
func (s *Session) Delete(ctx context.Context) error {
	return s.client.send(ctx, s.call(http.MethodDelete, "", nil, nil))
}

// Interrupt stops whatever cell runs, whoever sent it.
func (s *Session) Interrupt(ctx context.Context) error {
	return s.client.send(ctx, s.post("/interrupt", nil))
}

// Restart starts the kernel again. Variables go, and files stay.
func (s *Session) Restart(ctx context.Context) error {
	return s.client.send(ctx, s.post("/restart", nil))
}

// Reset gives the session a fresh sandbox. Variables and private files go.
func (s *Session) Reset(ctx context.Context) error {
	return s.client.send(ctx, s.post("/reset", nil))
}

// Hibernate saves the session and frees its memory, until its next use.
func (s *Session) Hibernate(ctx context.Context) error {
	return s.client.send(ctx, s.post("/hibernate", nil))
}
