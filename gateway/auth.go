package gateway

import (
	"crypto/sha256"
	"crypto/subtle"
	"net"
	"net/http"
	"net/netip"
	"strings"

	"github.com/cellblock/cellblock/gateway/web"
)

// DefaultTenant owns what is made with the operator's token.
const DefaultTenant = "default"

func (g *Gateway) authenticate(r *http.Request) (web.Caller, error) {
	operator := web.Caller{Tenant: DefaultTenant, IsOperator: true}
	if g.cfg.Token == "" {
		// A web page can point its own name at loopback, and so share its origin.
		if !IsLoopback(r.Host) {
			return web.Caller{}, web.Errorf(http.StatusForbidden, "a gateway without a token answers only to a loopback name")
		}
		return operator, nil
	}
	presented := tokensOf(r)
	for _, token := range presented {
		given, wanted := sha256.Sum256([]byte(token)), sha256.Sum256([]byte(g.cfg.Token))
		if subtle.ConstantTimeCompare(given[:], wanted[:]) == 1 {
			return operator, nil
		}
	}
	if len(presented) == 0 {
		return web.Caller{}, web.Errorf(http.StatusUnauthorized, "a token is needed: send the header 'Authorization: token TOKEN', or ?token=TOKEN")
	}
	return web.Caller{}, web.Errorf(http.StatusUnauthorized, "the token is not valid")
}

func tokensOf(r *http.Request) (tokens []string) {
	scheme, token, _ := strings.Cut(strings.TrimSpace(r.Header.Get("Authorization")), " ")
	if strings.EqualFold(scheme, "token") || strings.EqualFold(scheme, "bearer") {
		tokens = append(tokens, strings.TrimSpace(token))
	}
	if token := r.URL.Query().Get("token"); token != "" {
		tokens = append(tokens, token)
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
