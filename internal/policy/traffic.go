package policy

import (
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

const (
	maxTrafficRules = 256
	maxHeaderBytes  = 32 << 10
)

// ownHeaders say where a request goes and where it ends, so they are the proxy's alone.
var ownHeaders = []string{"Host", "Connection", "Content-Length", "Transfer-Encoding", "Upgrade", "Accept-Encoding"}

// Traffic is a caller's own rules within a session's Network. Unlike that, they can be
// changed either way. The zero value changes nothing.
type Traffic struct {
	// Deny closes hosts on all ports, by name or by the address that a name has, unless Except matches too.
	Deny   []string `json:"deny,omitempty"`
	Except []string `json:"except,omitempty"`
	// Headers are set on the requests to a host, by that host and then by name.
	Headers map[string]map[string]string `json:"headers,omitempty"`
}

// TrafficRules are a Traffic ready for use. They never change.
type TrafficRules struct {
	deny, except []HostRule
	headers      []hostHeaders
}

type hostHeaders struct {
	rule   HostRule
	header http.Header
	// isPlain lets them go without TLS.
	isPlain bool
}

// Compile checks every entry, and names the first bad one. No error has a header's value.
func (t Traffic) Compile() (rules TrafficRules, err error) {
	if count := len(t.Deny) + len(t.Except) + len(t.Headers); count > maxTrafficRules {
		return rules, fmt.Errorf("there are %d rules for traffic; the limit is %d", count, maxTrafficRules)
	}
	if rules.deny, err = parseHostRules(t.Deny); err != nil {
		return rules, err
	}
	if rules.except, err = parseHostRules(t.Except); err != nil {
		return rules, err
	}
	size := 0
	for _, host := range slices.Sorted(maps.Keys(t.Headers)) {
		entry := hostHeaders{header: http.Header{}, isPlain: strings.HasPrefix(strings.ToLower(host), "http://")}
		if entry.rule, err = ParseHostRule(host); err != nil {
			return rules, err
		}
		for name, value := range t.Headers[host] {
			if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) || slices.Contains(ownHeaders, http.CanonicalHeaderKey(name)) {
				return rules, fmt.Errorf("the header %.80q for %s can't be set, or its value is not one line", name, entry.rule.Host())
			}
			entry.header.Set(name, value)
			size += len(name) + len(value)
		}
		rules.headers = append(rules.headers, entry)
	}
	if size > maxHeaderBytes {
		return rules, fmt.Errorf("the headers have %d bytes; the limit is %d", size, maxHeaderBytes)
	}
	return rules, nil
}

func parseHostRules(texts []string) (rules []HostRule, err error) {
	for _, text := range texts {
		rule, err := ParseHostRule(text)
		if err != nil {
			return nil, err
		}
		rules = append(rules, rule)
	}
	return rules, nil
}

// CheckWithin also refuses an exception for a host that the network doesn't allow, since it would do nothing.
func (t Traffic) CheckWithin(network Network) error {
	rules, err := t.Compile()
	if err != nil {
		return err
	}
	allowed, err := network.Compile()
	if err != nil {
		return err
	}
	for _, rule := range rules.except {
		if !slices.ContainsFunc(allowed.hosts, func(o HostRule) bool { return o.covers(rule) || rule.covers(o) }) {
			return fmt.Errorf("the session's network doesn't allow %s. An operator can add it to the profile, with --allow", rule.Host())
		}
	}
	return nil
}

// WithoutValues can be shown to anyone who may see the session.
func (t Traffic) WithoutValues() Traffic {
	t.Headers = maps.Clone(t.Headers)
	for host, headers := range t.Headers {
		t.Headers[host] = map[string]string{}
		for name := range headers {
			t.Headers[host][name] = ""
		}
	}
	return t
}

func matchesAny(rules []HostRule, hosts ...string) bool {
	return slices.ContainsFunc(rules, func(rule HostRule) bool { return slices.ContainsFunc(hosts, rule.Matches) })
}

func hasRange(rules []HostRule) bool {
	return slices.ContainsFunc(rules, func(rule HostRule) bool { return rule.addresses.IsValid() })
}

// Denies takes a host that CanonicalHost gave, and its address. Without that, it is true
// only if no address could open the host, which then needn't be looked up.
func (r TrafficRules) Denies(host string, address netip.Addr) bool {
	if !address.IsValid() {
		return matchesAny(r.deny, host) && !matchesAny(r.except, host) && !hasRange(r.except)
	}
	spelled := address.Unmap().WithZone("").String()
	return matchesAny(r.deny, host, spelled) && !matchesAny(r.except, host, spelled)
}

// NeedsAddresses says that Denies can't go by a name alone.
func (r TrafficRules) NeedsAddresses() bool {
	return hasRange(r.deny) || (len(r.deny) > 0 && hasRange(r.except))
}

// HasHeaders says that some request gets one.
func (r TrafficRules) HasHeaders() bool { return len(r.headers) > 0 }

// Headers gives those for a request to a host and port.
func (r TrafficRules) Headers(host string, port uint16, hasTLS bool) http.Header {
	all := http.Header{}
	for _, entry := range r.headers {
		if entry.rule.Matches(host) && entry.rule.HasPort(port) && (hasTLS || entry.isPlain) {
			maps.Copy(all, entry.header)
		}
	}
	return all
}
