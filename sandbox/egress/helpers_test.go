package egress

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/cellblock/cellblock/internal/policy"
	"github.com/cellblock/cellblock/sandbox/link"
)

const (
	patience = 2 * time.Minute
	// publicAddress is only ever given to the fake dialer.
	publicAddress = "93.184.215.14"
	secret        = "s3cr3t/key+value"
)

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func contains(t testing.TB, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("got %q, want %q in it", got, want)
	}
}

func equal[T comparable](t testing.TB, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

func allow(rules ...string) policy.Network { return policy.Network{Allow: rules} }

// A world is a fake network. Whatever address is dialled, it connects only to
// its own loopback servers: HTTP on port 80, HTTPS on 443, and an echo on 5432.
type world struct {
	authority, public *Authority
	servers           map[string]string

	mu                sync.Mutex
	addresses         map[string][]string // taken one a look-up; publicAddress after that
	lookedUp, dialled []string
	events            []Event
	refusals          []Refusal
}

func newWorld(t *testing.T, handler http.Handler) *world {
	w := &world{
		authority: must(OpenAuthority(t.TempDir()))(t), public: must(OpenAuthority(t.TempDir()))(t),
		addresses: map[string][]string{},
	}
	plain, secure := httptest.NewServer(handler), httptest.NewUnstartedServer(handler)
	secure.Config.ErrorLog = quiet
	secure.TLS = &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		return w.public.issue(strings.TrimPrefix(hello.ServerName, "impostor."))
	}}
	secure.StartTLS()
	t.Cleanup(plain.Close)
	t.Cleanup(secure.Close)
	w.servers = map[string]string{"80": plain.Listener.Addr().String(), "443": secure.Listener.Addr().String()}
	w.servers["5432"] = serveTCP(t, func(conn net.Conn) {
		_, _ = io.WriteString(conn, "hello ")
		_, _ = io.Copy(conn, conn)
		_, _ = io.WriteString(conn, " bye")
	})
	return w
}

func serveTCP(t *testing.T, serve func(net.Conn)) string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}()
	return listener.Addr().String()
}

func note[T any](w *world, list *[]T, item T) {
	w.mu.Lock()
	defer w.mu.Unlock()
	*list = append(*list, item)
}

func seen[T any](w *world, list *[]T) []T {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(*list)
}

func (w *world) resolveTo(host string, addresses ...string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.addresses[host] = addresses
}

func (w *world) proxy(t *testing.T, config Config) *Proxy {
	config.Authority, config.Roots = w.authority, pool(w.public)
	config.OnEvent = func(e Event) { note(w, &w.events, e) }
	config.OnRefusal = func(r Refusal) { note(w, &w.refusals, r) }
	config.Resolve = func(_ context.Context, host string) (found []netip.Addr, _ error) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.lookedUp = append(w.lookedUp, host)
		next := publicAddress
		if queue := w.addresses[host]; len(queue) > 0 {
			next, w.addresses[host] = queue[0], queue[1:]
		}
		for text := range strings.FieldsSeq(next) {
			found = append(found, netip.MustParseAddr(text))
		}
		return found, nil
	}
	config.Dial = func(_ context.Context, _, address string) (net.Conn, error) {
		note(w, &w.dialled, address)
		if _, port, _ := net.SplitHostPort(address); w.servers[port] != "" {
			return net.Dial("tcp", w.servers[port])
		}
		return nil, errors.New("connection refused")
	}
	p := must(New(config))(t)
	t.Cleanup(p.Close)
	return p
}

func (w *world) awaitEvent(t *testing.T, host string, verdict Verdict) Event {
	t.Helper()
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		for _, e := range seen(w, &w.events) {
			if e.Host == host && e.Verdict == verdict {
				return e
			}
		}
	}
	t.Fatalf("no %s event for %s among %+v", verdict, host, seen(w, &w.events))
	return Event{}
}

func (w *world) lastRefusal(t *testing.T) Refusal {
	t.Helper()
	refusals := seen(w, &w.refusals)
	if len(refusals) == 0 {
		t.Fatal("nothing was refused")
	}
	return refusals[len(refusals)-1]
}

func pool(authorities ...*Authority) *x509.CertPool {
	roots := x509.NewCertPool()
	for _, a := range authorities {
		roots.AppendCertsFromPEM(a.PEM())
	}
	return roots
}

// A fakeGuest speaks the real link to a proxy.
type fakeGuest struct {
	*Proxy
	session *yamux.Session
	client  *http.Client
}

func (w *world) guest(t *testing.T, config Config) *fakeGuest {
	dir := t.TempDir()
	listener := must(link.Listen(dir))(t)
	t.Cleanup(func() { _ = listener.Close() })
	g := &fakeGuest{Proxy: w.proxy(t, config)}
	listener.HandleOutbound(g.Serve)
	sessions := make(chan *yamux.Session, 1)
	go link.Dial(t.Context(), func() (net.Conn, error) { return net.Dial("unix", filepath.Join(dir, link.SocketName)) },
		func(session *yamux.Session) { sessions <- session })
	g.session = <-sessions
	g.client = &http.Client{Timeout: patience, Transport: &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: pool(w.authority, w.public)},
		DialContext: func(_ context.Context, _, address string) (net.Conn, error) {
			host, port, _ := net.SplitHostPort(address)
			return g.open(host, map[string]uint16{"80": 80, "443": 443}[port])
		},
	}}
	return g
}

func (g *fakeGuest) open(host string, port uint16) (*link.Tunnel, error) {
	stream, err := g.session.Open()
	if err != nil {
		return nil, err
	}
	_ = stream.SetDeadline(time.Now().Add(patience))
	var answer link.Answer
	if err := errors.Join(link.WriteJSON(stream, link.Target{Host: host, Port: port}), link.ReadJSON(stream, &answer)); err != nil {
		return nil, err
	}
	if answer.Error != "" {
		link.Abort(stream)
		return nil, errors.New(answer.Error)
	}
	return link.NewTunnel(stream), nil
}

func (g *fakeGuest) refused(t *testing.T, host string, port uint16, want string) {
	t.Helper()
	if _, err := g.open(host, port); err == nil {
		t.Errorf("%s:%d was allowed", host, port)
	} else {
		contains(t, err.Error(), want)
	}
}

// fetch returns the status and body, or the error.
func (g *fakeGuest) fetch(method, url, body string, change ...func(*http.Request)) string {
	request, _ := http.NewRequest(method, url, strings.NewReader(body))
	for _, apply := range change {
		apply(request)
	}
	response, err := g.client.Do(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	if err != nil {
		return err.Error()
	}
	return response.Status[:4] + response.Header.Get("Echo") + strings.TrimSpace(string(content))
}
