package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/cellblock/cellblock/client"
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
	// own is the session that was made on first use, and the only one that ends with the connection.
	own *client.Session
	// chosen is the one that the model has switched to.
	chosen *client.Session
	// lost is the id of the connection's session, from its deletion until a reply has told of the next.
	lost string

	renewing sync.Mutex
	renewed  map[string]time.Time
}

func newSessions(gateway *client.Client, o Options) *sessions {
	return &sessions{gateway: gateway, options: o, renewed: map[string]time.Time{}}
}

// first is the session that the user chose or had made, or nil if it is yet to be. It expects the lock.
func (s *sessions) first() *client.Session {
	if s.options.Session != "" {
		return s.gateway.Session(s.options.Session)
	}
	return s.own
}

// present is the one that calls go to, or nil. It expects the lock.
func (s *sessions) present() *client.Session { return cmp.Or(s.chosen, s.first()) }

// find gives the session with an id, or without one the connection's. news says that this is no longer the one it was.
func (s *sessions) find(ctx context.Context, id string) (session *client.Session, news string, err error) {
	if id = strings.TrimSpace(id); id != "" {
		session = s.gateway.Session(id)
		if err := s.checkSudo(ctx, session); err != nil {
			return nil, "", err
		}
		s.renew(ctx, session)
		return session, "", nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if session = s.present(); session != nil {
		s.renew(ctx, session)
		news = "is back in its first session, "
	} else if session, err = s.create(ctx, ""); err != nil {
		return nil, "", err
	} else {
		s.own, news = session, "has a new session, "
	}
	if s.lost == "" {
		return session, "", nil
	}
	news = fmt.Sprintf("The session %s has expired or was deleted, with its variables and private files. This connection %s%s.", s.lost, news, session.ID())
	s.lost = ""
	return session, news, nil
}

// checkSudo keeps a connection that was given no root from finding it in another of the tenant's
// sessions. It takes the lock itself.
func (s *sessions) checkSudo(ctx context.Context, session *client.Session) error {
	s.mu.Lock()
	first := s.first()
	s.mu.Unlock()
	if s.options.Sudo || (first != nil && first.ID() == session.ID()) {
		return nil
	}
	info, err := session.Info(ctx)
	if errors.Is(err, client.ErrNotFound) {
		return nil // the call itself says so, and notices if it was the connection's
	} else if err != nil || !info.Sudo {
		return err
	}
	if first != nil {
		if given, err := first.Info(ctx); err == nil && given.Sudo {
			return nil
		}
	}
	return fmt.Errorf("the session %s has sudo, and this connection does not; its user can allow that with --sudo, or sudo=true in the URL", session.ID())
}

// choose makes a session the connection's, and gives the id of the one before, if that is another.
func (s *sessions) choose(session *client.Session) (before string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if present := s.present(); present != nil && present.ID() != session.ID() {
		before = present.ID()
	}
	if s.chosen, s.lost = session, ""; session.ID() == s.options.Session {
		s.chosen = nil
	}
	return before
}

func (s *sessions) create(ctx context.Context, image string) (*client.Session, error) {
	options := client.CreateOptions{
		Image: cmp.Or(image, s.options.Image), Profile: s.options.Profile, Workspace: s.options.Workspace, Sudo: s.options.Sudo,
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

// forgetIfGone reports whether session was the connection's and no longer exists. Calls then go
// to the first one again, if the model had switched away from that, and else to a new one.
func (s *sessions) forgetIfGone(ctx context.Context, session *client.Session) (wasPresent bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	is := func(other *client.Session) bool { return other != nil && other.ID() == session.ID() }
	isGone := func(session *client.Session) bool {
		_, err := session.Info(ctx)
		return errors.Is(err, client.ErrNotFound)
	}
	if (!is(s.own) && !is(s.chosen)) || !isGone(session) {
		return false
	}
	if wasPresent = is(s.present()); wasPresent {
		s.chosen, s.lost = nil, session.ID()
	}
	if is(s.own) || (s.own != nil && isGone(s.own)) {
		s.own = nil
	}
	return wasPresent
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
