package tenants

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"
)

const reloadEvery = 250 * time.Millisecond

// Why a token is refused.
var (
	ErrUnknown = errors.New("the token is not valid")
	ErrRevoked = errors.New("the token has been revoked")
	ErrExpired = errors.New("the token has expired")
)

// A Grant is what a presented token allows.
type Grant struct {
	Tenant string
	// TokenName is safe to log. A session token has its maker's, with "/session".
	TokenName string
	Scope     Scope
	// OnlySession, if set, is the one session that the token reaches.
	OnlySession string
	// IsForTraffic narrows that to its open ports, and the few routes that say so.
	IsForTraffic bool
	Expires      time.Time

	root *entry
}

// OnEnd calls end, in another goroutine, when the token is revoked or expires.
// The function that it returns stops the watch.
func (g Grant) OnEnd(end func(why error)) (stop func()) {
	if g.root == nil {
		return func() {}
	}
	stopWatch := context.AfterFunc(g.root.alive, func() { end(ErrRevoked) })
	if g.Expires.IsZero() {
		return func() { stopWatch() }
	}
	timer := time.AfterFunc(time.Until(g.Expires), func() { end(ErrExpired) })
	return func() { stopWatch(); timer.Stop() }
}

type entry struct {
	Token
	alive  context.Context
	revoke context.CancelFunc
}

func newEntry(token Token) *entry {
	e := &entry{Token: token}
	e.alive, e.revoke = context.WithCancel(context.Background())
	if !token.Revoked.IsZero() {
		e.revoke()
	}
	return e
}

func (e *entry) grant() Grant {
	return Grant{Tenant: e.Tenant, TokenName: e.Name, Scope: e.Scope, Expires: e.Expires, root: e}
}

// A Registry checks tokens against a data folder's file, and follows its changes.
type Registry struct {
	dir      string
	key      []byte
	operator *entry
	stop     chan struct{}

	mu      sync.Mutex
	entries map[string]*entry // by the start of their hash, which session tokens carry
	loaded  os.FileInfo
	failure error
}

// Open reads a data folder's tokens. operatorToken may be empty.
func Open(dir, operatorToken string, log *slog.Logger) (*Registry, error) {
	key, err := signingKey(dir)
	if err != nil {
		return nil, err
	}
	r := &Registry{dir: dir, key: key, stop: make(chan struct{})}
	r.operator = newEntry(Token{Name: operatorName, Tenant: Default, Scope: Operator, SHA256: r.operatorHash(operatorToken)})
	if err := r.reload(); err != nil {
		return nil, err
	}
	go r.follow(log)
	return r, nil
}

// Close stops following the file.
func (r *Registry) Close() error {
	close(r.stop)
	return nil
}

// Operator is the grant of the token that the gateway was started with.
func (r *Registry) Operator() Grant { return r.operator.grant() }

// Check says what a token allows. With ErrRevoked and ErrExpired, the grant
// still names the token and its tenant.
func (r *Registry) Check(secret string) (Grant, error) {
	grant, isKnown := r.find(secret)
	if !isKnown {
		_ = r.reload() // so that a new token works at once; follow reports failures
		grant, isKnown = r.find(secret)
	}
	switch {
	case !isKnown:
		return Grant{}, ErrUnknown
	case grant.root.alive.Err() != nil:
		return Grant{Tenant: grant.Tenant, TokenName: grant.TokenName}, ErrRevoked
	case !grant.Expires.IsZero() && !time.Now().Before(grant.Expires):
		return Grant{Tenant: grant.Tenant, TokenName: grant.TokenName}, ErrExpired
	}
	return grant, nil
}

// find compares only hashes, so its timing tells nothing of a secret.
func (r *Registry) find(secret string) (Grant, bool) {
	if secret == "" {
		return Grant{}, false
	}
	if r.operatorHash(secret) == r.operator.SHA256 {
		return r.operator.grant(), true
	}
	hash := hashOf(secret)
	if e := r.entry(hash[:idLength]); e != nil && e.SHA256 == hash {
		return e.grant(), true
	}
	return r.readSessionToken(secret)
}

func (r *Registry) entry(id string) *entry {
	if id == r.operator.SHA256[:idLength] {
		return r.operator
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.entries[id]
}

func (r *Registry) follow(log *slog.Logger) {
	ticker := time.NewTicker(reloadEvery)
	defer ticker.Stop()
	for wasFailing := false; ; {
		select {
		case <-r.stop:
			return
		case <-ticker.C:
		}
		err := r.reload()
		if err != nil && !wasFailing {
			log.Error("The tokens can't be read; those read last stay in force", "error", err)
		}
		wasFailing = err != nil
	}
}

// Failure says why the file could not be read the last time, if so.
func (r *Registry) Failure() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.failure
}

func (r *Registry) reload() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	info, _ := os.Stat(filepath.Join(r.dir, fileName)) // List tells a missing file from a failure
	if r.failure == nil && info != nil && r.loaded != nil &&
		os.SameFile(info, r.loaded) && info.ModTime().Equal(r.loaded.ModTime()) && info.Size() == r.loaded.Size() {
		return nil
	}
	tokens, err := List(r.dir)
	if r.failure = err; err != nil {
		return err
	}
	entries := make(map[string]*entry, len(tokens))
	for _, token := range tokens {
		id := token.SHA256[:idLength]
		if old := r.entries[id]; old != nil && old.isSame(token) {
			entries[id] = old
		} else {
			entries[id] = newEntry(token)
		}
	}
	for id, old := range r.entries {
		if entries[id] != old {
			old.revoke()
		}
	}
	r.entries, r.loaded = entries, info
	return nil
}

func (e *entry) isSame(t Token) bool {
	return e.Name == t.Name && e.Tenant == t.Tenant && e.Scope == t.Scope && e.SHA256 == t.SHA256 &&
		e.Expires.Equal(t.Expires) && e.Revoked.Equal(t.Revoked)
}
