package tenants

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// A session token is signed, not stored, so handing one out writes nothing. It
// is the hex of: version, scope, expiry in Unix milliseconds, the start of its
// maker's hash, the session's id, and a signature of all that.
const (
	sessionTokenVersion = 1
	// trafficTokenVersion has the same form, for a Grant that IsForTraffic.
	trafficTokenVersion = 2
	idLength            = 16 // hex digits
	headerBytes         = 2 + 8 + idLength/2
	signatureBytes      = 20
)

var lastingExpiry = time.Date(2200, time.January, 1, 0, 0, 0, 0, time.UTC)

// KeyFile holds, in a data folder, the key that signs session tokens.
const KeyFile = "token-key"

// SessionToken makes a token for one session. It has no more scope and no later
// expiry than its maker, and ends when that is revoked.
func (r *Registry) SessionToken(maker Grant, session string, scope Scope, lifetime time.Duration) (secret string, expires time.Time, err error) {
	switch {
	case scope != Read && scope != Execute:
		return "", expires, fmt.Errorf("a session token's scope is read or execute, not %.40q", scope)
	case maker.root == nil || !maker.Scope.Covers(scope):
		return "", expires, fmt.Errorf("a token with the scope %q can't make one with the scope %q", maker.Scope, scope)
	case session == "" || (maker.OnlySession != "" && maker.OnlySession != session):
		return "", expires, errors.New("the token doesn't reach this session")
	case lifetime <= 0:
		return "", expires, errors.New("a session token's lifetime must be more than zero")
	}
	if expires = time.Now().Add(lifetime); !maker.Expires.IsZero() && maker.Expires.Before(expires) {
		expires = maker.Expires
	}
	expires = time.UnixMilli(expires.UnixMilli()).UTC()
	return r.encode(sessionTokenVersion, maker.root, session, scope, expires), expires, nil
}

// LastingToken is a SessionToken that lasts as long as its maker, and is the same each time. So
// a signature made with it can be checked by whoever knows the maker's Grant.TokenID.
func (r *Registry) LastingToken(makerID, session string) (secret string, isKnown bool) {
	return r.lasting(sessionTokenVersion, makerID, session)
}

// TrafficToken is a LastingToken that may be handed to those who should only reach the session's ports.
func (r *Registry) TrafficToken(makerID, session string) (secret string, isKnown bool) {
	return r.lasting(trafficTokenVersion, makerID, session)
}

func (r *Registry) lasting(version byte, makerID, session string) (secret string, isKnown bool) {
	maker := r.entry(makerID)
	if maker == nil {
		return "", false
	}
	return r.encode(version, maker, session, maker.Scope.InASession(), lastingExpiry), true
}

// TokenID names the stored token that a grant comes from. It is no secret.
func (g Grant) TokenID() string { return g.root.SHA256[:idLength] }

// Tenants lists those that have a token.
func (r *Registry) Tenants() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	names := []string{Default}
	for _, e := range r.entries {
		names = append(names, e.Tenant)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (r *Registry) encode(version byte, maker *entry, session string, scope Scope, expires time.Time) string {
	claims := binary.BigEndian.AppendUint64([]byte{version, byte(slices.Index(ranks, scope))}, uint64(expires.UnixMilli()))
	claims, _ = hex.AppendDecode(claims, []byte(maker.SHA256[:idLength])) // a hash that isn't hex matches no secret
	claims = append(claims, session...)
	return hex.EncodeToString(append(claims, r.sign(maker, claims)...))
}

func (r *Registry) readSessionToken(secret string) (Grant, bool) {
	token, err := hex.DecodeString(secret)
	if err != nil || len(token) <= headerBytes+signatureBytes || (token[0] != sessionTokenVersion && token[0] != trafficTokenVersion) {
		return Grant{}, false
	}
	claims, signature := token[:len(token)-signatureBytes], token[len(token)-signatureBytes:]
	maker := r.entry(hex.EncodeToString(claims[10:headerBytes]))
	if maker == nil || !hmac.Equal(signature, r.sign(maker, claims)) {
		return Grant{}, false
	}
	grant := maker.grant()
	grant.TokenName += "/session"
	grant.Scope, grant.OnlySession = ranks[claims[1]], string(claims[headerBytes:])
	grant.IsForTraffic = claims[0] == trafficTokenVersion
	// The maker may have been narrowed in the file since.
	if expires := time.UnixMilli(int64(binary.BigEndian.Uint64(claims[2:]))); grant.Expires.IsZero() || expires.Before(grant.Expires) {
		grant.Expires = expires
	}
	return grant, maker.Scope.Covers(grant.Scope)
}

func (r *Registry) sign(maker *entry, claims []byte) []byte {
	return r.mac("session token", maker.SHA256, string(claims))[:signatureBytes]
}

// operatorHash is keyed: a person may have chosen that token, and session tokens
// show the start of its hash.
func (r *Registry) operatorHash(secret string) string {
	return hex.EncodeToString(r.mac("operator", secret))
}

func (r *Registry) mac(parts ...string) []byte {
	mac := hmac.New(sha256.New, r.key)
	mac.Write([]byte(strings.Join(parts, "\x00")))
	return mac.Sum(nil)
}

func signingKey(dir string) ([]byte, error) {
	saved, err := os.ReadFile(filepath.Join(dir, KeyFile))
	if key := strings.TrimSpace(string(saved)); len(key) >= 32 {
		return []byte(key), nil
	} else if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	key := NewSecret()
	return []byte(key), replace(dir, KeyFile, []byte(key+"\n"))
}
