package egress

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"github.com/cellblock/cellblock/internal/policy"
)

const (
	dialPatience = 30 * time.Second
	// attemptPatience is for an address that has others after it.
	attemptPatience = 4 * time.Second
	maxHeaderBytes  = 64 << 10
)

// Upstream is a company's proxy, through which every connection is made with
// CONNECT. The zero value means none.
type Upstream struct {
	// URL is http:// or https://, with user:password@ if needed.
	URL string `json:"url,omitempty" toml:"url,omitempty"`
	// Resolves hands names to the upstream proxy, for a gateway without outside
	// DNS. Keeping them from private addresses is then that proxy's job.
	Resolves bool `json:"resolves,omitempty" toml:"resolves,omitempty"`
}

// Validate checks the URL, and never repeats it.
func (u Upstream) Validate() error {
	_, err := u.parse()
	return err
}

func (u Upstream) parse() (*url.URL, error) {
	text := strings.TrimSpace(u.URL)
	if text == "" {
		return nil, nil
	}
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	parsed, err := url.Parse(text)
	if err != nil || parsed.Hostname() == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
		return nil, errors.New("the upstream proxy must be a URL such as http://user:password@proxy.example.com:3128")
	}
	if parsed.Port() == "" {
		parsed.Host = net.JoinHostPort(parsed.Hostname(), map[string]string{"http": "80", "https": "443"}[parsed.Scheme])
	}
	return parsed, nil
}

func resolve(ctx context.Context, host string) ([]netip.Addr, error) {
	if strings.Contains(host, ".") {
		host += "." // no search domain may turn it into another name
	}
	return net.DefaultResolver.LookupNetIP(ctx, "ip", host)
}

// dial looks the name up once, and connects only to an address that it has checked.
func (c *connection) dial(ctx context.Context) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialPatience)
	defer cancel()
	p := c.proxy
	upstream, _ := p.config.Upstream.parse() // checked by New
	literal, err := netip.ParseAddr(c.host)
	addresses := []netip.Addr{literal}
	if err != nil {
		if upstream != nil && p.config.Upstream.Resolves && !p.traffic.Load().NeedsAddresses() {
			return p.connect(ctx, upstream, c.String())
		}
		if addresses, err = p.config.Resolve(ctx, c.host); err != nil {
			if dns, ok := errors.AsType[*net.DNSError](err); ok {
				err = errors.New(dns.Err) // the rest names the gateway's name server
			}
			return nil, err
		}
	}
	var failure, refused error
	for i, address := range addresses {
		address = address.Unmap()
		if refusal := c.claim(address); refusal != nil {
			refused = refusal
			continue
		}
		patience := attemptPatience
		if i == len(addresses)-1 {
			patience = dialPatience
		}
		attempt, cancel := context.WithTimeout(ctx, patience)
		conn, err := p.connect(attempt, upstream, netip.AddrPortFrom(address, c.port).String())
		cancel()
		if failure = err; err == nil {
			return conn, nil
		}
	}
	for _, err := range []error{failure, refused} {
		if err != nil {
			return nil, err
		}
	}
	return nil, errors.New("it has no address")
}

// claim checks an address and notes it in one step, so that Narrow can't miss it.
func (c *connection) claim(address netip.Addr) *Refusal {
	c.proxy.mu.Lock()
	defer c.proxy.mu.Unlock()
	switch {
	case !c.proxy.rules.Reaches(address):
		return c.refusal(BadAddress, "%s has a %s address, which is refused. An operator can add the address to the profile's private list",
			c.host, policy.ClassifyAddress(address))
	case c.proxy.traffic.Load().Denies(c.host, address):
		return c.denied()
	}
	c.address = address
	return nil
}

func (p *Proxy) connect(ctx context.Context, upstream *url.URL, target string) (net.Conn, error) {
	if upstream == nil {
		return p.config.Dial(ctx, "tcp", target)
	}
	raw, err := p.config.Dial(ctx, "tcp", upstream.Host)
	if err != nil {
		return nil, fmt.Errorf("the upstream proxy: %w", err)
	}
	stop := context.AfterFunc(ctx, func() { _ = raw.Close() })
	conn := raw
	if upstream.Scheme == "https" {
		conn = tls.Client(raw, &tls.Config{ServerName: upstream.Hostname(), RootCAs: p.config.Roots})
	}
	err = askToConnect(conn, upstream.User, target)
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		_ = raw.Close()
		return nil, fmt.Errorf("the upstream proxy: %w", err)
	}
	return conn, nil
}

func askToConnect(conn net.Conn, user *url.Userinfo, target string) error {
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: target}, Host: target, Header: http.Header{}}
	if user != nil {
		password, _ := user.Password()
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	if err := request.Write(conn); err != nil {
		return err
	}
	response, err := http.ReadResponse(bufio.NewReader(byteAtATime{io.LimitReader(conn, maxHeaderBytes)}), request) //nolint:bodyclose // the body is the tunnel
	if err != nil {
		return errors.New("it gave no HTTP answer")
	}
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("it answered %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	return nil
}

// byteAtATime keeps a buffer from swallowing the greeting of a server that speaks first.
type byteAtATime struct{ io.Reader }

func (b byteAtATime) Read(p []byte) (int, error) { return b.Reader.Read(p[:min(1, len(p))]) }
