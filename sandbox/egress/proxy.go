// Package egress is a session's only way to the network: a proxy that checks
// each name and address, adds credentials, and records or replays HTTP. It is
// the server's own package.
package egress

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/cellblock/cellblock/internal/policy"
	"github.com/cellblock/cellblock/sandbox/link"
)

const (
	defaultConnections = 128
	defaultPerSecond   = 100
	// refusalsPerSecond slows a flood, so that it can't swamp the callbacks.
	refusalsPerSecond = 100
	// addressSuffix makes a name of an address, since only names lead out of a sandbox.
	addressSuffix = ".ip.cellblock"
)

// commonPorts are listened on for every allowed name, so that using one which
// isn't allowed gives a refusal, and not a closed port with no reason.
var commonPorts = []uint16{22, 80, 443, 3306, 5432, 6379}

// Limits bound a session's connections. Zero takes the default.
type Limits struct {
	// Connections is how many may be open: 128 by default, and at most link.MaxTunnels.
	Connections int `json:"connections,omitempty" toml:"connections,omitempty"`
	// PerSecond is how many may be opened a second, 100 by default. Five seconds' worth can come at once.
	PerSecond float64 `json:"per_second,omitempty" toml:"per_second,omitempty"`
}

func (l Limits) orDefaults() Limits {
	return Limits{cmp.Or(l.Connections, defaultConnections), cmp.Or(l.PerSecond, defaultPerSecond)}
}

// Check says what is wrong with the limits, naming them as a profile does.
func (l Limits) Check() error {
	if l.Connections < 1 || l.Connections > link.MaxTunnels {
		return fmt.Errorf("connections must be from 1 to %d, not %d", link.MaxTunnels, l.Connections)
	}
	if !(l.PerSecond > 0 && l.PerSecond <= 1e6) {
		return fmt.Errorf("connection_rate must be above 0 and at most a million, not %v", l.PerSecond)
	}
	return nil
}

// Config describes one session's proxy. The zero value refuses everything.
type Config struct {
	Network     policy.Network
	Traffic     policy.Traffic
	Limits      Limits
	Credentials []Credential
	Upstream    Upstream
	// Record, if set, takes every HTTP exchange. The caller closes it after the proxy.
	Record *Recorder
	// Replay, if set, answers in place of the network, whatever Network allows.
	Replay *Recording
	// Authority is needed with Credentials, headers in Traffic, Record or Replay.
	Authority *Authority

	// OnEvent hears of each connection when it ends, and of each refused look-up.
	// OnRefusal hears at once, before the sandbox does, of what a cell should be
	// told. Both are called concurrently, and must be quick.
	OnEvent   func(Event)
	OnRefusal func(Refusal)

	// Resolve, Dial and Roots replace the system's resolver, dialer and authorities.
	Resolve func(ctx context.Context, host string) ([]netip.Addr, error)
	Dial    func(ctx context.Context, network, address string) (net.Conn, error)
	Roots   *x509.CertPool
}

// A Proxy serves one session. Its methods are safe for concurrent use.
type Proxy struct {
	config      Config
	credentials []credential
	opening     *rate.Limiter
	refusing    *rate.Limiter
	alive       context.Context
	stop        context.CancelFunc
	serving     sync.WaitGroup
	traffic     atomic.Pointer[policy.TrafficRules]

	mu    sync.Mutex
	rules policy.NetworkRules
	open  map[*connection]struct{}
	// carried is the bytes of the connections that have ended.
	carried int64
}

// New checks the config. A proxy at rest has no goroutine.
func New(config Config) (*Proxy, error) {
	rules, err := config.Network.Compile()
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(config.Limits.orDefaults().Check(), config.Upstream.Validate()); err != nil {
		return nil, err
	}
	if config.Resolve == nil {
		config.Resolve = resolve
	}
	if config.Dial == nil {
		config.Dial = new(net.Dialer).DialContext
	}
	p := &Proxy{
		config: config, rules: rules, open: map[*connection]struct{}{},
		refusing: rate.NewLimiter(refusalsPerSecond, refusalsPerSecond),
	}
	p.SetLimits(config.Limits)
	if err := p.SetTraffic(config.Traffic); err != nil {
		return nil, err
	}
	for _, given := range config.Credentials {
		compiled, err := given.compile()
		if err != nil {
			return nil, err
		}
		p.credentials = append(p.credentials, compiled)
	}
	if p.readsHTTP() && config.Authority == nil {
		return nil, errors.New("credentials, recording and replay need a certificate authority")
	}
	p.alive, p.stop = context.WithCancel(context.Background())
	return p, nil
}

func (p *Proxy) readsHTTP() bool {
	return len(p.credentials) > 0 || p.traffic.Load().HasHeaders() || p.config.Record != nil || p.config.Replay != nil
}

// Attach serves a sandbox's link. Call it for each sandbox that the session
// gets, as soon as that is started, restored or adopted. It talks to the guest
// only if the session needs the certificate authority.
func (p *Proxy) Attach(ctx context.Context, l *link.Listener) error {
	l.HandleOutbound(p.Serve)
	if !p.readsHTTP() {
		return nil
	}
	return l.Trust(ctx, p.config.Authority.PEM())
}

// Env is what to add to the environment of the kernel and of commands. It is
// empty unless the session has credentials, headers, a recording or a replay.
func (p *Proxy) Env() map[string]string {
	env := map[string]string{}
	if !p.readsHTTP() {
		return env
	}
	for name := range strings.FieldsSeq("SSL_CERT_FILE REQUESTS_CA_BUNDLE CURL_CA_BUNDLE PIP_CERT GIT_SSL_CAINFO AWS_CA_BUNDLE CONDA_SSL_VERIFY") {
		env[name] = link.BundlePath
	}
	env["NODE_EXTRA_CA_CERTS"] = link.AuthorityPath
	for _, c := range p.credentials {
		if c.Placeholder != "" {
			env[c.Placeholder] = PlaceholderValue
		}
	}
	return env
}

// Narrow replaces the rules with ones no wider, and cuts the connections that
// they don't allow. Private ranges that are left out are dropped too.
func (p *Proxy) Narrow(network policy.Network) error {
	rules, err := network.Compile()
	if err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := rules.Within(p.rules); err != nil {
		return err
	}
	p.rules = rules
	for c := range p.open {
		if p.config.Replay == nil && (!rules.Allows(c.host, c.port) || c.address.IsValid() && !rules.Reaches(c.address)) {
			c.cut(&Refusal{Host: c.host, Port: c.port, Verdict: Cut, Message: c.String() + " is no longer allowed"})
		}
	}
	return nil
}

// SetLimits applies to the connections that are opened from now on.
func (p *Proxy) SetLimits(limits Limits) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.config.Limits = limits.orDefaults()
	p.opening = rate.NewLimiter(rate.Limit(p.config.Limits.PerSecond), max(1, int(5*p.config.Limits.PerSecond)))
}

// Close cuts all connections, and returns after their events. It can be called again.
func (p *Proxy) Close() {
	p.mu.Lock()
	p.stop()
	p.mu.Unlock()
	p.serving.Wait()
}

// Serve is the link.OutboundHandler that Attach installs.
func (p *Proxy) Serve(stream net.Conn, target link.Target) {
	p.mu.Lock()
	if p.alive.Err() != nil {
		p.mu.Unlock()
		_ = link.WriteJSON(stream, link.Answer{Error: "this session's network is closed"})
		return
	}
	p.serving.Add(1)
	p.mu.Unlock()
	defer p.serving.Done()
	defer context.AfterFunc(p.alive, func() { link.Abort(stream) })()

	c := &connection{proxy: p, port: target.Port, likelyPort: target.LikelyPort, isApart: target.IsApart, started: time.Now()}
	var err error
	if c.host, err = targetHost(target.Host); err != nil {
		c.refuse(stream, &Refusal{Verdict: NotAllowed, Message: err.Error()})
	} else if p.traffic.Load().Denies(c.host, netip.Addr{}) {
		c.refuse(stream, c.denied())
	} else if c.port != 0 {
		c.serve(stream)
	} else if ports := p.ports(c.host); len(ports) == 0 {
		c.refuse(stream, p.notAllowed(c))
	} else {
		_ = link.WriteJSON(stream, link.Answer{Ports: slices.Concat(ports, commonPorts)})
	}
}

func targetHost(name string) (string, error) {
	if spelled, isAddress := strings.CutSuffix(name, addressSuffix); isAddress {
		if address, err := netip.ParseAddr(strings.ReplaceAll(spelled, "-", ":")); err == nil {
			name = address.String()
		}
	}
	return policy.CanonicalHost(name)
}

func (p *Proxy) ports(host string) []uint16 {
	if p.config.Replay != nil {
		return p.config.Replay.ports[host]
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.rules.Ports(host)
}

func (p *Proxy) admit(c *connection) *Refusal {
	p.mu.Lock()
	defer p.mu.Unlock()
	allowed := p.rules.Allows(c.host, c.port)
	if p.config.Replay != nil {
		allowed = slices.Contains(p.config.Replay.ports[c.host], c.port)
	}
	switch limits := p.config.Limits; {
	case !allowed:
		return p.notAllowed(c)
	case p.traffic.Load().Denies(c.host, netip.Addr{}): // they may have changed since Serve looked
		return c.denied()
	case len(p.open) >= limits.Connections:
		return c.refusal(OverLimit, "this session has reached its limit of %d open connections", limits.Connections)
	case !p.opening.Allow():
		return c.refusal(OverLimit, "this session has reached its limit of %v new connections a second", limits.PerSecond)
	}
	p.open[c] = struct{}{}
	return nil
}

func (p *Proxy) notAllowed(c *connection) *Refusal {
	if p.config.Replay != nil {
		return c.refusal(NotRecorded, "this session replays a recording, which has nothing from %s", c)
	}
	return NotAllowedAt(c.host, c.port, c.likelyPort)
}

// NotAllowedAt says how to allow a host on a port. A look-up has none, and may have a likely one.
func NotAllowedAt(host string, port, likelyPort uint16) *Refusal {
	wanted := &connection{host: host, port: cmp.Or(port, likelyPort)}
	rule, note := wanted.String(), ""
	switch preset := policy.PresetFor(host, wanted.port); {
	case preset != "":
		rule = preset
	case wanted.port == 0:
		note = fmt.Sprintf(". That opens ports 80 and 443; for another, write %s:PORT", host)
	case wanted.port == 443 || (wanted.port == 80 && port == 0):
		rule = host
	}
	return &Refusal{Host: host, Port: port, Verdict: NotAllowed, Rule: rule, LacksPort: wanted.port == 0, Message: fmt.Sprintf(
		"no network rule allows %s. To allow it, start Cellblock with --allow %s, or add %q to the profile's allow list%s", wanted, rule, rule, note)}
}

func addressName(address string) string {
	return strings.ReplaceAll(address, ":", "-") + addressSuffix
}
