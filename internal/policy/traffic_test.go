package policy

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
)

func TestTrafficDenies(t *testing.T) {
	for _, c := range []struct {
		deny, except, host, address string
		want                        bool
	}{
		{"", "", "a.test", "203.0.113.1", false},
		{"*", "", "a.test", "", true},
		{"*", "", "a.test", "2001:db8::1", true},
		{"*", "*.a.test", "b.a.test", "203.0.113.1", false},
		{"*", "*.a.test", "a.test", "", true},
		{"*", "203.0.113.0/24", "a.test", "", false},
		{"*", "203.0.113.0/24", "a.test", "203.0.113.1", false},
		{"*", "203.0.113.0/24", "a.test", "198.51.100.1", true},
		{"203.0.113.0/24", "", "a.test", "", false},
		{"203.0.113.0/24", "", "a.test", "::ffff:203.0.113.1", true},
		{"203.0.113.0/24", "", "203.0.113.1", "", true},
		{"203.0.113.0/24", "A.test.", "a.test", "203.0.113.1", false},
	} {
		rules, err := Traffic{Deny: strings.Fields(c.deny), Except: strings.Fields(c.except)}.Compile()
		address, _ := netip.ParseAddr(c.address)
		if got := rules.Denies(c.host, address); err != nil || got != c.want {
			t.Errorf("%+v gave %v, %v", c, got, err)
		}
	}
}

func TestBadTraffic(t *testing.T) {
	headers := func(name, value string) Traffic {
		return Traffic{Headers: map[string]map[string]string{"a.test": {name: value}}}
	}
	for want, traffic := range map[string]Traffic{
		"doesn't allow b.test": {Except: []string{"*.a.test", "*", "b.test"}},
		"not a host name":      {Deny: []string{"a b"}},
		`"host" for a.test`:    headers("host", "b.test"),
		"not one line":         headers("Key", "hidden\r\nOther: 1"),
		"the limit is 32768":   headers("Key", strings.Repeat("hidden", 6000)),
		"the limit is 256":     {Deny: make([]string, 257)},
	} {
		got := fmt.Sprint(traffic.CheckWithin(Network{Allow: []string{"www.a.test"}}))
		if !strings.Contains(got, want) || strings.Contains(got, "hidden") {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestHeadersNeedTLSUnlessTheHostSaysOtherwise(t *testing.T) {
	traffic := Traffic{Headers: map[string]map[string]string{"a.test": {"key": "1"}, "http://b.test:81": {"key": "2"}}}
	rules, err := traffic.Compile()
	got := fmt.Sprint(rules.Headers("a.test", 443, true), rules.Headers("a.test", 80, false), rules.Headers("b.test", 81, false),
		rules.Headers("b.test", 80, false), traffic.WithoutValues().Headers["a.test"], traffic.Headers["a.test"], err)
	if want := "map[Key:[1]] map[] map[Key:[2]] map[] map[key:] map[key:1] <nil>"; got != want {
		t.Errorf("got %s", got)
	}
}
