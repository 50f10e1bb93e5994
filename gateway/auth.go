package gateway

import (
	"errors"
	"net"
	"net/http"
	"net/netip"
	"strings"

	"github.com/cellblock/cellblock/gateway/web"
)

var errNoToken = errors.New("a token is needed: send the header 'Authorization: token TOKEN', or ?token=TOKEN")

func (g *Gateway) authenticate(r *http.Request) (web.Caller, error) {
	var refused web.Caller
	why := errNoToken
	for _, token := range tokensOf(r) {
		caller, err := g.cfg.Tokens.Check(token)
		if err == nil {
			return caller, nil
		}
		if refused.TokenName == "" {
			refused, why = caller, err
		}
	}
	// Without a token of its own, the gateway takes the made-up keys that some clients insist on.
	if !g.cfg.IsOpen || refused.TokenName != "" {
		return refused, web.Errorf(http.StatusUnauthorized, "%v", why)
	}
	// A web page can point its own name at loopback, and so share its origin.
	if !IsLoopback(r.Host) {
		return refused, web.Errorf(http.StatusForbidden, "a gateway without a token answers only to a loopback name")
	}
	return g.cfg.Tokens.Operator(), nil
}

func tokensOf(r *http.Request) (tokens []string) {
	scheme, authorization, _ := strings.Cut(strings.TrimSpace(r.Header.Get("Authorization")), " ")
	if !strings.EqualFold(scheme, "token") && !strings.EqualFold(scheme, "bearer") {
		authorization = ""
	}
	for _, token := range []string{
		authorization, r.Header.Get("X-API-Key"), r.Header.Get("X-Access-Token"), r.Header.Get("E2B-Traffic-Access-Token"), r.URL.Query().Get("token"),
	} {
		if token = strings.TrimSpace(token); token != "" {
			tokens = append(tokens, token)
		}
		if bare, found := strings.CutPrefix(token, "e2b_"); found { // E2B's clients want keys of that form
			tokens = append(tokens, bare)
		}
	}
	return tokens
}

// IsLoopback reports whether a host, with or without a port, is this machine's own.
func IsLoopback(host string) bool {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	address, err := netip.ParseAddr(strings.Trim(host, "[]"))
	return strings.EqualFold(host, "localhost") || (err == nil && address.IsLoopback())
}
