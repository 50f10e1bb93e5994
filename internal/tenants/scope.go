// Package tenants knows whose a token is, what it may do, and each tenant's
// quota. It is the server's own package, with no promise of stability.
package tenants

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Default is the tenant of the operator's token, and names the quota of every
// tenant that has none of its own.
const Default = "default"

// A Scope is how much a token may do. The zero Scope covers nothing.
type Scope string

// Each of Read, Execute, Manage and Operator includes those before it. Monitor
// stands apart: it gives the metrics and nothing else.
const (
	Read     Scope = "read"
	Execute  Scope = "execute"
	Manage   Scope = "manage"
	Operator Scope = "operator"
	Monitor  Scope = "monitor"
)

var ranks = []Scope{Read, Execute, Manage, Operator}

// ParseScope reads a scope's name.
func ParseScope(text string) (Scope, error) {
	scope := Scope(strings.ToLower(strings.TrimSpace(text)))
	if scope != Monitor && !slices.Contains(ranks, scope) {
		return "", fmt.Errorf("there is no scope %.40q: use read, execute, manage, monitor or operator", text)
	}
	return scope, nil
}

// Covers reports whether a token with this scope may do what needs another.
func (s Scope) Covers(needed Scope) bool {
	if needed == Monitor {
		return s == Monitor || s == Operator
	}
	rank := slices.Index(ranks, needed)
	return rank >= 0 && slices.Index(ranks, s) >= rank
}

// InASession is the most of a scope that a session token can have.
func (s Scope) InASession() Scope {
	if s.Covers(Execute) {
		return Execute
	}
	return Read
}

// Names end up in paths, keys and logs, so they are kept plain.
var namePattern = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{0,62}$`)

// ParseName reads the name of a tenant or token. Case doesn't count.
func ParseName(kind, text string) (string, error) {
	name := strings.ToLower(strings.TrimSpace(text))
	if !namePattern.MatchString(name) {
		return "", fmt.Errorf("a %s's name is 1 to 63 letters, digits, '.', '_' or '-', and starts with a letter or digit; %.80q is not", kind, text)
	}
	return name, nil
}
