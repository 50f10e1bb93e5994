// Package policy says what a session may do. It is the server's own package.
package policy

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
)

// Network says what a session may reach, as people type it. The zero value allows nothing.
type Network struct {
	// Allow holds presets and what ParseHostRule takes.
	Allow []string `json:"allow,omitempty" toml:"allow,omitempty"`
	// Private holds the addresses and CIDR ranges, not public, that an allowed host may have.
	Private []string `json:"private,omitempty" toml:"private,omitempty"`
}

var networkPresets = map[string][]string{
	"pypi":   {"pypi.org:443", "files.pythonhosted.org:443"},
	"npm":    {"registry.npmjs.org:443", "registry.yarnpkg.com:443"},
	"conda":  {"conda.anaconda.org:443", "repo.anaconda.com:443"},
	"debian": {"deb.debian.org", "security.debian.org"},
	"github": {"github.com:443", "api.github.com:443", "codeload.github.com:443", "*.githubusercontent.com:443"},
}

// presetRules gives a preset's rules. Debian's include the mirror that sessions' apt is given, if there is one.
func presetRules(name string) (texts []string, isPreset bool) {
	texts, isPreset = networkPresets[name]
	if name == "debian" {
		for word := range strings.FieldsSeq(os.Getenv("CELLBLOCK_DEBIAN_MIRROR")) {
			if _, err := ParseHostRule(word); err == nil && strings.Contains(word, "://") {
				return append(slices.Clone(texts), word), true
			}
		}
	}
	return texts, isPreset
}

// PresetFor names the preset that allows a host on a port, or with 0 on any. It is empty if none does.
func PresetFor(host string, port uint16) string {
	for name := range networkPresets {
		if rules, _ := (Network{Allow: []string{name}}).Compile(); rules.Allows(host, port) || (port == 0 && len(rules.Ports(host)) > 0) {
			return name
		}
	}
	return ""
}

// NetworkRules are a Network ready for use. They never change, and the zero value allows nothing.
type NetworkRules struct {
	hosts   []HostRule
	private []netip.Prefix
}

// Compile checks every entry, and names the first bad one.
func (n Network) Compile() (NetworkRules, error) {
	var rules NetworkRules
	for _, entry := range n.Allow {
		texts, isPreset := presetRules(strings.ToLower(trimTyped(entry)))
		if !isPreset {
			texts = []string{entry}
		}
		for _, text := range texts {
			rule, err := ParseHostRule(text)
			if err != nil {
				return NetworkRules{}, err
			}
			rules.hosts = append(rules.hosts, rule)
		}
	}
	for _, entry := range n.Private {
		prefix, ok := parseAddressRange(trimTyped(entry))
		if !ok {
			return NetworkRules{}, fmt.Errorf("the private range %.80q is not an address or a range such as 10.1.0.0/16", entry)
		}
		rules.private = append(rules.private, prefix)
	}
	return rules, nil
}

// Within returns an error that names the first thing which n allows and outer does not.
func (n Network) Within(outer Network) error {
	inner, err := n.Compile()
	if err != nil {
		return err
	}
	wide, err := outer.Compile()
	if err != nil {
		return err
	}
	return inner.Within(wide)
}

// Within is Network.Within for compiled rules.
func (r NetworkRules) Within(outer NetworkRules) error {
	for _, rule := range r.hosts {
		for _, port := range rule.ports {
			if !slices.ContainsFunc(outer.hosts, func(o HostRule) bool { return o.covers(rule) && o.HasPort(port) }) {
				return fmt.Errorf("the network can only be narrowed, and port %d of %s is not allowed now", port, rule.Host())
			}
		}
	}
	for _, prefix := range r.private {
		inside := slices.ContainsFunc(outer.private, func(o netip.Prefix) bool { return rangeCovers(o, prefix) })
		if !inside || prefix.IsSingleIP() && r.Reaches(prefix.Addr()) && !outer.Reaches(prefix.Addr()) {
			return fmt.Errorf("the network can only be narrowed, and the private range %s is not allowed now", prefix)
		}
	}
	return nil
}

// Ports lists in order the allowed ports of a host that CanonicalHost gave.
func (r NetworkRules) Ports(host string) []uint16 {
	var ports []uint16
	for _, rule := range r.hosts {
		if rule.Matches(host) {
			ports = append(ports, rule.ports...)
		}
	}
	slices.Sort(ports)
	return slices.Compact(ports)
}

// Allows reports whether a host that CanonicalHost gave is allowed on a port.
func (r NetworkRules) Allows(host string, port uint16) bool {
	return slices.ContainsFunc(r.hosts, func(rule HostRule) bool { return rule.Matches(host) && rule.HasPort(port) })
}

// Reaches reports whether an allowed host may be dialled at an address. A range
// opens no metadata service: that takes its very address.
func (r NetworkRules) Reaches(address netip.Addr) bool {
	address = address.Unmap().WithZone("")
	class := ClassifyAddress(address)
	switch class {
	case AddressPublic:
		return true
	case AddressUnspecified, AddressMulticast:
		return false
	}
	return slices.ContainsFunc(r.private, func(p netip.Prefix) bool {
		return p.Contains(address) && (class != AddressMetadata || p.IsSingleIP())
	})
}
