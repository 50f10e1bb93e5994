package mcp

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/internal/render"
)

// A session that MCP made has a label, which its forks inherit, and a lifetime
// that each use renews. So it goes even if its client or this process vanishes.
const (
	leaseLabel, leaseValue = "made_by", "mcp"
	// fixedLabel marks a fork that was given a lifetime, which use doesn't renew.
	fixedLabel = "mcp.fixed_lifetime"

	lease        = 24 * time.Hour
	renewalPause = 10 * time.Minute
)

// sessions finds and makes the sessions of one connection.
type sessions struct {
	gateway *client.Client
	options Options

	mu sync.Mutex // held while own is made, so that parallel first calls share it
	// own is the session that was made on first use.
	own *client.Session

	renewing sync.Mutex
	renewed  map[string]time.Time
}

func newSessions(gateway *client.Client, o Options) *sessions {
	return &sessions{gateway: gateway, options: o, renewed: map[string]time.Time{}}
}

// find gives the session with an id, or without one the connection's.
func (s *sessions) find(ctx context.Context, id string) (session *client.Session, err error) {
	if id = strings.TrimSpace(id); id == "" {
		id = s.options.Session
	}
	if id != "" {
		session = s.gateway.Session(id)
		s.renew(ctx, session)
		return session, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.own == nil {
		s.own, err = s.create(ctx, "")
		return s.own, err
	}
	s.renew(ctx, s.own)
	return s.own, nil
}

func (s *sessions) create(ctx context.Context, image string) (*client.Session, error) {
	if image == "" {
		image = s.options.Image
	}
	options := client.CreateOptions{
		Image: image, Profile: s.options.Profile, Workspace: s.options.Workspace,
		Labels: map[string]string{leaseLabel: leaseValue}, Lifetime: lease,
	}
	session, err := s.gateway.Create(ctx, &options)
	if errors.Is(err, client.ErrInvalid) { // the profile's own lifetime may be shorter
		options.Lifetime = 0
		session, err = s.gateway.Create(ctx, &options)
	}
	if err != nil {
		return nil, fmt.Errorf("make a session: %w", err)
	}
	return session, nil
}

func (s *sessions) renew(ctx context.Context, session *client.Session) {
	s.renewing.Lock()
	isDue := time.Since(s.renewed[session.ID()]) > renewalPause
	s.renewing.Unlock()
	if !isDue {
		return
	}
	info, err := session.Info(ctx)
	if err != nil {
		return // the call itself will say why
	}
	s.renewing.Lock()
	maps.DeleteFunc(s.renewed, func(_ string, at time.Time) bool { return time.Since(at) > renewalPause })
	s.renewed[session.ID()] = time.Now()
	s.renewing.Unlock()
	// A person may have kept the session since, by lengthening or removing its lifetime.
	if info.Labels[leaseLabel] == leaseValue && info.Labels[fixedLabel] == "" && !info.Expires.IsZero() && time.Until(info.Expires) < lease-renewalPause {
		_, _ = session.Update(ctx, client.Changes{Lifetime: new(lease)}) // the profile or the token may forbid it
	}
}

// forgetIfGone reports whether session was the connection's own and no longer
// exists, in which case the next call makes another.
func (s *sessions) forgetIfGone(ctx context.Context, session *client.Session) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.own == nil || s.own.ID() != session.ID() {
		return false
	}
	if _, err := session.Info(ctx); !errors.Is(err, client.ErrNotFound) {
		return false
	}
	s.own = nil
	return true
}

// release deletes the connection's own session.
func (s *sessions) release() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.own == nil || s.options.Keep {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), errandTimeout)
	defer cancel()
	if err := s.own.Delete(ctx); !errors.Is(err, client.ErrNotFound) {
		return err
	}
	return nil
}

// rules tells the limits and network of the connection's session, without making it.
func (s *sessions) rules(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, errandTimeout)
	defer cancel()
	id := s.options.Session
	s.mu.Lock()
	if s.own != nil {
		id = s.own.ID()
	}
	s.mu.Unlock()
	if id != "" {
		if info, err := s.gateway.Session(id).Info(ctx); err == nil {
			return "Language: " + render.Line(info.Language, 40) + ". " + describeRules(info.Limits, info.Network)
		}
	} else if profiles, err := s.gateway.Profiles(ctx); err == nil {
		for _, profile := range profiles {
			if profile.Name == s.options.Profile || (s.options.Profile == "" && profile.Default) {
				return describeRules(profile.Limits, profile.Network) + fmt.Sprintf(" Undo steps kept: %d.", profile.UndoSteps)
			}
		}
	}
	return "For the session's limits and network access, call the session tool with the action info."
}

func describeRules(l client.Limits, network client.Network) string {
	var limits []string
	add := func(isSet bool, format string, value any) {
		if isSet {
			limits = append(limits, fmt.Sprintf(format, value))
		}
	}
	add(l.CPUs > 0, "%v CPUs", l.CPUs)
	add(l.MemoryBytes > 0, "%s of memory", render.Bytes(l.MemoryBytes))
	add(l.DiskBytes > 0, "%s of disk", render.Bytes(l.DiskBytes))
	add(l.FileBytes > 0, "%s in one file", render.Bytes(l.FileBytes))
	add(l.Processes > 0, "%d processes and threads", l.Processes)
	add(l.OpenFiles > 0, "%d open files", l.OpenFiles)
	add(l.ExecutionSeconds > 0, "%.0f s for one cell", l.ExecutionSeconds)
	add(l.CPUSeconds > 0, "%.0f s of CPU time in all", l.CPUSeconds)
	add(l.CodeBytes > 0, "%s of code in one cell", render.Bytes(l.CodeBytes))
	add(l.OutputBytes > 0, "%s of output from one cell", render.Bytes(l.OutputBytes))
	add(l.IdleSeconds > 0, "deleted after %.0f s unused", l.IdleSeconds)
	add(l.LifetimeSeconds > 0, "deleted %.0f s after its start", l.LifetimeSeconds)
	reach := "There is no network access, so nothing can be downloaded or installed."
	if len(network.Allow) > 0 {
		reach = "The network reaches only: " + render.Line(strings.Join(network.Allow, ", "), 1000) + "."
	}
	return "Limits: " + strings.Join(limits, ", ") + ". " + reach
}
