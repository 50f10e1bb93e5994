package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/idna"
)

// maxRulePorts is small because each allowed port takes a listener in the sandbox.
const maxRulePorts = 64

var (
	hostNames = idna.New(idna.MapForLookup(), idna.StrictDomainName(false), idna.CheckHyphens(false))
	hostShape = regexp.MustCompile(`^[a-z0-9_][a-z0-9_-]{0,62}(\.[a-z0-9_][a-z0-9_-]{0,62})*$`)
	// Some resolvers read a name that ends in a number, such as 0x7f.1, as an address.
	numericEnd  = regexp.MustCompile(`(^|\.)([0-9]+|0x[0-9a-f]*)$`)
	schemePorts = map[string]string{
		"http": "80", "https": "443", "ws": "80", "wss": "443", "ssh": "22", "git": "9418", "postgres": "5432",
		"postgresql": "5432", "mysql": "3306", "redis": "6379", "rediss": "6379", "mongodb": "27017",
	}
)

// CanonicalHost gives the one spelling of a name or an address: lower case,
// ASCII, with no final dot or brackets.
func CanonicalHost(text string) (string, error) {
	if address, err := netip.ParseAddr(strings.Trim(text, "[]")); err == nil && address.Zone() == "" {
		return address.Unmap().String(), nil
	}
	name, err := hostNames.ToASCII(text)
	name = strings.TrimSuffix(name, ".")
	if err != nil || len(name) > 253 || !hostShape.MatchString(name) || numericEnd.MatchString(name) {
		return "", fmt.Errorf("%.80q is not a host name or an address", text)
	}
	return name, nil
}

// A HostRule matches some hosts on some ports.
type HostRule struct {
	name      string // "*", "*.domain" or a host name; empty if addresses is set
	addresses netip.Prefix
	ports     []uint16
}

// ParseHostRule reads a name, "*.domain", "*", an address, a CIDR range or a
// URL. Ports follow a colon, as in ":5432" or ":80,8000-8010"; the default is
// a URL's own, or else 80 and 443.
func ParseHostRule(text string) (HostRule, error) {
	host, ports := trimTyped(text), "80,443"
	scheme, rest, isURL := strings.Cut(host, "://")
	if isURL {
		host, ports = rest, schemePorts[strings.ToLower(scheme)]
		if end := strings.IndexAny(host, "/?#"); end >= 0 {
			host = host[:end]
		}
	}
	host = host[strings.LastIndex(host, "@")+1:]
	shown := host // never the password of a pasted URL
	if before, path, found := strings.Cut(host, "/"); found {
		if _, err := netip.ParseAddr(strings.Trim(before, "[]")); err != nil || path == "" {
			host = before
		}
	}
	if inside, after, found := strings.Cut(host, "]:"); found {
		host, ports = inside+"]", after
	} else if strings.Count(host, ":") == 1 {
		host, ports, _ = strings.Cut(host, ":")
	}
	var rule HostRule
	err := rule.setHost(host)
	if err == nil {
		rule.ports, err = parsePorts(ports)
	}
	if err != nil {
		return HostRule{}, fmt.Errorf("the network rule %.80q: %w", shown, err)
	}
	return rule, nil
}

func (r *HostRule) setHost(host string) (err error) {
	var isRange bool
	if r.addresses, isRange = parseAddressRange(host); isRange {
		return nil
	}
	domain, isWildcard := strings.CutPrefix(strings.TrimPrefix(host, "*"), ".")
	switch {
	case host == "*":
		r.name = host
	case strings.Contains(domain, "*") || !isWildcard && domain != host:
		err = errors.New("a * can only stand first, as in *.example.com")
	case isWildcard:
		domain, err = CanonicalHost(domain)
		if _, notAddress := netip.ParseAddr(domain); notAddress == nil {
			err = errors.New("write a range of addresses as in 10.1.0.0/16")
		}
		r.name = "*." + domain
	default:
		r.name, err = CanonicalHost(host)
	}
	return err
}

func parsePorts(text string) ([]uint16, error) {
	var ports []uint16
	for part := range strings.SplitSeq(text, ",") {
		from, to, isRange := strings.Cut(part, "-")
		if !isRange {
			to = from
		}
		first, firstErr := strconv.ParseUint(strings.TrimSpace(from), 10, 16)
		last, lastErr := strconv.ParseUint(strings.TrimSpace(to), 10, 16)
		if firstErr != nil || lastErr != nil || first == 0 || last < first {
			return nil, errors.New("give ports from 1 to 65535, as in host:5432 or host:80,8000-8010")
		}
		if len(ports)+int(last-first) >= maxRulePorts {
			return nil, fmt.Errorf("a rule can have at most %d ports", maxRulePorts)
		}
		for port := first; port <= last; port++ {
			ports = append(ports, uint16(port))
		}
	}
	return ports, nil
}

// Host is the rule without its ports.
func (r HostRule) Host() string {
	switch {
	case r.addresses.IsSingleIP():
		return r.addresses.Addr().String()
	case r.addresses.IsValid():
		return r.addresses.String()
	}
	return r.name
}

// IsExact reports whether the rule matches just one host.
func (r HostRule) IsExact() bool { return !strings.ContainsAny(r.Host(), "*/") }

// HasPort reports whether the rule lists a port.
func (r HostRule) HasPort(port uint16) bool { return slices.Contains(r.ports, port) }

// Matches takes a host that CanonicalHost gave. "*.domain" matches at any
// depth, and not the domain itself.
func (r HostRule) Matches(host string) bool {
	if address, err := netip.ParseAddr(host); err == nil {
		return r.name == "*" || r.addresses.Contains(address)
	}
	if suffix, isWildcard := strings.CutPrefix(r.name, "*"); isWildcard {
		return strings.HasSuffix(host, suffix)
	}
	return r.name != "" && host == r.name
}

func (r HostRule) covers(other HostRule) bool {
	if other.addresses.IsValid() {
		return r.name == "*" || rangeCovers(r.addresses, other.addresses)
	}
	return r.Matches(other.name)
}

func trimTyped(text string) string { return strings.Trim(text, " \t\r\n\u00a0\ufeff") }
