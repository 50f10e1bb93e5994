package policy

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"
)

func TestHostRulesAsTyped(t *testing.T) {
	for text, want := range map[string]string{
		"\ufeff Example.COM.\r\n":               "example.com [80 443]",
		"Bücher.example":                        "xn--bcher-kva.example [80 443]",
		"r3---sn.my_host.example:80, 8000-8002": "r3---sn.my_host.example [80 8000 8001 8002]",
		"HTTPS://Example.com/a@b?c=d":           "example.com [443]",
		"postgres://me:p@ss@db.example/name":    "db.example [5432]",
		"example.com/simple/":                   "example.com [80 443]",
		"example.com:8080/x":                    "example.com [8080]",
		"*.Example.com.:22":                     "*.example.com [22]",
		".example.com":                          "*.example.com [80 443]",
		"*":                                     "* [80 443]",
		"10.1.2.3:5432":                         "10.1.2.3 [5432]",
		"10.1.2.3/16:5432":                      "10.1.0.0/16 [5432]",
		"::ffff:10.1.2.3":                       "10.1.2.3 [80 443]",
		"http://[FD00::1]:81/":                  "fd00::1 [81]",
		"fd00::/8":                              "fd00::/8 [80 443]",
		"[fd00::/8]:22":                         "fd00::/8 [22]",
	} {
		rule, err := ParseHostRule(text)
		if got := fmt.Sprint(rule.Host(), " ", rule.ports); err != nil || got != want {
			t.Errorf("%q gave %s, %v; want %s", text, got, err, want)
		}
	}
	for _, text := range []string{
		"", ".", "*.", "a b", "a..b", "a.*.b", "*example.com", "a:0", "a:65536", "a:", "a:*", "a:9-1", "a:1-65", "0x7f.1", "2130706433",
		"010.0.0.1", "10.0.0.0/33", "*.10.0.0.1", "fe80::1%eth0", "odd://me:hunter2@a", strings.Repeat("a", 64),
	} {
		if rule, err := ParseHostRule(text); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gave %v, %v", text, rule, err)
		}
	}
}

func TestNetworkAllows(t *testing.T) {
	rules, err := Network{Allow: []string{"PyPI", "*.example.com", "10.0.0.0/8"}}.Compile()
	if err != nil {
		t.Fatal(err)
	}
	for host, want := range map[string]bool{
		"files.pythonhosted.org": true, "a.b.example.com": true, "10.9.9.9": true,
		"example.com": false, "badexample.com": false, "a.example.com.test": false, "a.pypi.org": false, "11.0.0.1": false, "": false,
	} {
		if rules.Allows(host, 443) != want || rules.Allows(host, 22) {
			t.Errorf("%q: want %v on 443, and never 22", host, want)
		}
	}
}

func TestAddressClasses(t *testing.T) {
	for class, addresses := range map[AddressClass]string{
		AddressPublic:      "8.8.8.8 172.32.0.1 100.128.0.1 2606:4700::1 ::ffff:8.8.8.8 64:ff9b::808:808",
		AddressLoopback:    "127.0.0.1 127.255.0.9 ::1 ::ffff:127.0.0.1 64:ff9b::7f00:1",
		AddressPrivate:     "10.0.0.1 172.31.255.255 192.168.1.1 fd12::1 fec0::1",
		AddressLinkLocal:   "169.254.0.1 fe80::1%eth0",
		AddressMetadata:    "169.254.169.254 ::ffff:169.254.169.254 64:ff9b::a9fe:a9fe fd00:ec2::254 100.100.100.200 168.63.129.16",
		AddressCGNAT:       "100.64.0.1 100.127.255.255",
		AddressMulticast:   "224.0.0.1 255.255.255.255 ff02::1",
		AddressUnspecified: "0.0.0.0 0.1.2.3 ::",
		AddressTunnelled:   "2002:7f00:1::1 2001::1 64:ff9b:1::1",
		AddressReserved:    "192.0.2.1 198.18.0.1 240.0.0.1 2001:db8::1 ::7f00:1 ::ffff:0:7f00:1 100::1",
	} {
		for text := range strings.FieldsSeq(addresses) {
			address := netip.MustParseAddr(text)
			if got := ClassifyAddress(address); got != class || (NetworkRules{}).Reaches(address) != (class == AddressPublic) {
				t.Errorf("%s is %s, want %s, and reached only if public", text, got, class)
			}
		}
	}
	rules, _ := Network{Private: []string{"0.0.0.0/0", "169.254.170.2"}}.Compile()
	for text, want := range map[string]bool{"::ffff:10.0.0.1": true, "169.254.170.2": true, "169.254.169.254": false, "0.0.0.0": false, "::1": false} {
		if rules.Reaches(netip.MustParseAddr(text)) != want {
			t.Errorf("%s: want %v", text, want)
		}
	}
}

func TestNarrowerNetworkNeverAllowsMore(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	some := func(choices string) (picked []string) {
		for range random.IntN(3) {
			all := strings.Fields(choices)
			picked = append(picked, all[random.IntN(len(all))])
		}
		return picked
	}
	network := func() NetworkRules {
		rules, err := Network{
			Allow:   some("* *:22 *.a *.b.a b.a b.a:22 b.a:443 c.b.a:80 a 10.0.0.0/8 10.1.0.0/16:443 10.1.0.1"),
			Private: some("10.0.0.0/8 10.1.0.0/16 169.254.0.0/16 169.254.169.254"),
		}.Compile()
		if err != nil || rules.Within(rules) != nil {
			t.Fatal(rules, err)
		}
		return rules
	}
	for range 5000 {
		inner, outer, wider := network(), network(), false
		for host := range strings.FieldsSeq("z a b.a z.a c.b.a z.b.a 10.1.0.1 10.1.0.2 10.2.0.1 169.254.0.1 169.254.169.254") {
			for _, port := range []uint16{22, 80, 443} {
				wider = wider || inner.Allows(host, port) && !outer.Allows(host, port)
			}
			address, _ := netip.ParseAddr(host)
			wider = wider || inner.Reaches(address) && !outer.Reaches(address)
		}
		if err := inner.Within(outer); wider != (err != nil) {
			t.Fatalf("%v within %v gave %v", inner, outer, err)
		}
	}
}

func FuzzHostRule(f *testing.F) {
	for _, seed := range []string{"*.Bücher.example:1-3", "https://a:b@[::1]:4/x", "10.0.0.0/8"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if rule, err := ParseHostRule(text); err == nil && !rule.covers(rule) {
			t.Errorf("%q gives %v, which does not cover itself", text, rule)
		}
	})
}
