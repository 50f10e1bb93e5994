package ports

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

const localDomain = "localhost"

var (
	portHost   = regexp.MustCompile(`^([1-9]\d{0,4})-([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})\.([^:]*?)\.?(?::\d*)?$`)
	domainName = regexp.MustCompile(`^(?:[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?\.)*[a-z](?:[a-z0-9-]{0,61}[a-z0-9])?$`)
)

// A Site is where ports are served, as browsers see it.
type Site struct {
	scheme, domain, port string
	// isDefault says that no domain was chosen.
	isDefault bool
	// console is empty if its address can't be known.
	console string
}

// NewSite reads the setting port-domain, which may be empty, for a gateway at a URL. A bare
// domain has the gateway's scheme and port. A URL is a proxy's, and has its own.
func NewSite(setting, gatewayURL string) (Site, error) {
	own, err := url.Parse(gatewayURL)
	if err != nil {
		return Site{}, err
	}
	if setting = strings.ToLower(strings.TrimSpace(setting)); setting == "" {
		return Site{own.Scheme, localDomain, own.Port(), true, gatewayURL + "/"}, nil
	}
	scheme, rest, isURL := strings.Cut(setting, "://")
	if !isURL {
		scheme, rest = own.Scheme, setting
	}
	domain, port, hasPort := strings.Cut(strings.TrimPrefix(strings.TrimSuffix(rest, "/"), "*."), ":")
	if number, err := strconv.ParseUint(port, 10, 16); (hasPort && (err != nil || number == 0)) ||
		(scheme != "http" && scheme != "https") || len(domain) > 200 || !domainName.MatchString(domain) {
		return Site{}, fmt.Errorf("port-domain must be a domain, such as ports.example.com, or a proxy's URL, such as https://ports.example.com, not %.80q", setting)
	}
	if !isURL {
		port = cmp.Or(port, own.Port())
	}
	return Site{scheme: scheme, domain: domain, port: port}, nil
}

// SeenFrom is the site for a caller that knows the gateway by a Host header. One on loopback
// may have come through a tunnel or a container's published port, which its browser must use too.
func (s Site) SeenFrom(host string) Site {
	name, port, err := net.SplitHostPort(host)
	address, _ := netip.ParseAddr(name)
	if _, portErr := strconv.ParseUint(port, 10, 16); s.isDefault && err == nil && portErr == nil && (name == localDomain || address.IsLoopback()) {
		s.port = port
	}
	return s
}

// Domain is what follows PORT-ID in a port's host.
func (s Site) Domain() string {
	if s.port == "" || s.port == map[string]string{"http": "80", "https": "443"}[s.scheme] {
		return s.domain
	}
	return s.domain + ":" + s.port
}

// URL is a port's, without its secret.
func (s Site) URL(session string, port uint16) string {
	return fmt.Sprintf("%s://%d-%s.%s/", s.scheme, port, session, s.Domain())
}

// SecretURL is URL with a secret.
func (s Site) SecretURL(session string, port uint16, secret string) string {
	return s.URL(session, port) + "?" + secretParameter + "=" + secret
}

// An address is what a port's host says. Its port is 0 if there can be none with that number.
type address struct {
	session, domain string
	port            uint16
}

func parseHost(host string) (address, bool) {
	parts := portHost.FindStringSubmatch(strings.ToLower(host))
	if parts == nil {
		return address{}, false
	}
	port, err := strconv.ParseUint(parts[1], 10, 16)
	if err != nil {
		port = 0
	}
	return address{parts[2], parts[3], uint16(port)}, true
}

// IsHost says that a host has the form of a port's, beneath any domain.
func IsHost(host string) bool {
	_, isPort := parseHost(host)
	return isPort
}
