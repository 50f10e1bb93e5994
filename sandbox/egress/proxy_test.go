package egress

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/internal/policy"
	"github.com/cellblock/cellblock/sandbox/link"
)

func TestRefusedNamesAreNotLookedUp(t *testing.T) {
	w := newWorld(t, site(nil))
	g := w.guest(t, Config{Network: allow("api.test")})
	g.refused(t, "other.test", 0, "--allow other.test,")
	g.refused(t, "pypi.org", 0, "--allow pypi,")
	g.refused(t, "api.test", 5432, "--allow api.test:5432,")
	equal(t, w.lastRefusal(t).Rule, "api.test:5432")
	g.refused(t, "api.test\r\nX: y", 80, `"api.test\r\nX: y" is not a host name`)
	g.refused(t, strings.Repeat("a", 5000), 80, "EOF")
	equal(t, len(seen(w, &w.lookedUp))+len(seen(w, &w.dialled)), 0)
	equal(t, len(seen(w, &w.events)), 4)
}

func TestTunnelCountsAndHalfCloses(t *testing.T) {
	w := newWorld(t, site(nil))
	tunnel := must(w.guest(t, Config{Network: allow("db.test:5432")}).open("DB.test.", 5432))(t)
	sent := bytes.Repeat([]byte("0123456789"), 300_000)
	go func() {
		_, _ = tunnel.Write(sent)
		_ = tunnel.CloseWrite()
	}()
	if got := must(io.ReadAll(tunnel))(t); string(got) != "hello "+string(sent)+" bye" {
		t.Errorf("got %d bytes, and not the echo", len(got))
	}
	e := w.awaitEvent(t, "db.test", Allowed)
	equal(t, fmt.Sprint(e.Port, e.Address, e.Sent, e.Received), "5432 "+publicAddress+" 3000000 3000010")
}

func TestOnlyCheckedAddressesAreDialled(t *testing.T) {
	w := newWorld(t, site(nil))
	g := w.guest(t, Config{Network: policy.Network{Allow: []string{"*"}, Private: []string{"10.1.0.0/16"}}})
	for address, class := range map[string]string{
		"127.0.0.1": "loopback", "::ffff:10.2.0.1": "private", "169.254.169.254": "metadata", "64:ff9b::7f00:1": "loopback",
	} {
		w.resolveTo("moving.test", address)
		g.refused(t, "moving.test", 80, class)
		g.refused(t, address, 80, class)
		g.refused(t, addressName(address), 80, class)
	}
	equal(t, len(seen(w, &w.dialled)), 0)
	w.resolveTo("mixed.test", "192.168.0.1 10.1.2.3")
	must(g.open("mixed.test", 80))(t)
	equal(t, fmt.Sprint(seen(w, &w.dialled)), "[10.1.2.3:80]")
}

func TestNarrowingCutsConnections(t *testing.T) {
	w := newWorld(t, site(nil))
	g := w.guest(t, Config{Network: policy.Network{Allow: []string{"*.test:5432"}, Private: []string{"10.0.0.0/8"}}})
	w.resolveTo("inside.test", "10.0.0.1")
	kept, dropped, inside := must(g.open("kept.test", 5432))(t), must(g.open("dropped.test", 5432))(t), must(g.open("inside.test", 5432))(t)
	contains(t, fmt.Sprint(g.Narrow(allow("kept.test"))), "only be narrowed")
	check(t, g.Narrow(allow("kept.test:5432", "inside.test:5432")))
	for host, tunnel := range map[string]*link.Tunnel{"dropped.test": dropped, "inside.test": inside} {
		_, err := io.ReadAll(tunnel)
		equal(t, err, io.ErrUnexpectedEOF)
		w.awaitEvent(t, host, Cut)
	}
	g.refused(t, "dropped.test", 5432, "no network rule")
	check(t, kept.CloseWrite())
	equal(t, string(must(io.ReadAll(kept))(t)), "hello  bye")
}

func TestLimits(t *testing.T) {
	w := newWorld(t, site(nil))
	g := w.guest(t, Config{Network: allow("db.test:5432"), Limits: Limits{Connections: 1}})
	first := must(g.open("db.test", 5432))(t)
	g.refused(t, "db.test", 5432, "limit of 1 open connections")
	check(t, first.Close())
	w.awaitEvent(t, "db.test", Allowed)
	must(g.open("db.test", 5432))(t)
	g.Close()
	equal(t, len(seen(w, &w.events)), 3)
	g.refused(t, "db.test", 5432, "closed")

	g = w.guest(t, Config{Network: allow("db.test:5432"), Limits: Limits{PerSecond: 0.001}})
	must(g.open("db.test", 5432))(t)
	g.refused(t, "db.test", 5432, "limit of 0.001 new connections a second")
}

func TestUpstreamProxy(t *testing.T) {
	w := newWorld(t, site(nil))
	w.servers["3128"] = serveTCP(t, func(conn net.Conn) {
		request, err := http.ReadRequest(bufio.NewReader(conn))
		if err != nil || request.Header.Get("Proxy-Authorization") != "Basic bWU6cEBzcw==" {
			_, _ = io.WriteString(conn, "HTTP/1.1 407 No\r\n\r\n")
			return
		}
		_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n"+request.Method+" "+request.Host)
	})
	for resolves, want := range map[bool]string{false: publicAddress, true: "db.test"} {
		g := w.guest(t, Config{Network: allow("db.test:5432"), Upstream: Upstream{URL: "me:p%40ss@corp.test:3128", Resolves: resolves}})
		equal(t, string(must(io.ReadAll(must(g.open("db.test", 5432))(t)))(t)), "CONNECT "+want+":5432")
	}
	g := w.guest(t, Config{Network: allow("db.test:5432"), Upstream: Upstream{URL: "http://me:wrong@corp.test:3128"}})
	g.refused(t, "db.test", 5432, "upstream proxy: it answered 407")
	w.resolveTo("db.test", "10.0.0.1")
	g.refused(t, "db.test", 5432, "private")
}

func TestBadConfigs(t *testing.T) {
	for want, config := range map[string]Config{
		"network rule":        {Network: allow("a b")},
		"from 1 to 256":       {Limits: Limits{Connections: 1000}},
		"must be a URL":       {Upstream: Upstream{URL: "socks5://me:password@corp.test"}},
		"no wildcard":         {Credentials: []Credential{{Host: "*.test", Env: "A"}}},
		"either file or env":  {Credentials: []Credential{{Host: "a.test"}}},
		"HTTP doesn't allow":  {Credentials: []Credential{{Host: "a.test", Env: "A", Header: "a b"}}},
		"not a variable":      {Credentials: []Credential{{Host: "a.test", Env: "A", Placeholder: "A=B"}}},
		"certificate authori": {Credentials: []Credential{{Host: "a.test", Env: "A"}}},
	} {
		_, err := New(config)
		contains(t, fmt.Sprint(err), want)
	}
}
