package egress

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	tlsHandshakeByte = 0x16
	requestPatience  = time.Minute
	// greetingPatience is how long silence lasts before it means that the server speaks first.
	greetingPatience = 2 * time.Second
)

var (
	requestStart = regexp.MustCompile(`^[A-Z]{3,}( |$)`)
	quiet        = log.New(io.Discard, "", 0)
)

// inspect serves a connection as HTTP or HTTPS, or relays it if it is neither.
func (c *connection) inspect(client *sandboxConn) {
	replaying, patience := c.proxy.config.Replay != nil, greetingPatience
	if replaying || c.getsHeaders() || c.port == 80 || c.port == 443 {
		patience = requestPatience
	}
	_ = client.SetReadDeadline(time.Now().Add(patience))
	_, err := client.reader.Peek(1)
	_ = client.SetReadDeadline(time.Time{})
	if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) || c.ctx.Err() != nil {
		return
	}
	start, _ := client.reader.Peek(client.reader.Buffered())
	switch {
	case len(start) > 0 && start[0] == tlsHandshakeByte:
		c.serveHTTP(client, "https")
	case requestStart.Match(start):
		c.serveHTTP(client, "http")
	case replaying:
		_ = c.report(c.refusal(NotRecorded, "only HTTP can be replayed, and this connection to %s is something else", c))
	default:
		remote, err := c.dial(c.ctx)
		if err != nil {
			_ = c.report(err)
			return
		}
		defer remote.Close()
		c.relay(client, remote)
	}
}

func (c *connection) serveHTTP(client *sandboxConn, scheme string) {
	config := c.proxy.config
	transport := &http.Transport{
		DialContext:         func(context.Context, string, string) (net.Conn, error) { return c.dial(c.ctx) },
		TLSClientConfig:     &tls.Config{RootCAs: config.Roots},
		TLSHandshakeTimeout: dialPatience, MaxResponseHeaderBytes: maxHeaderBytes, MaxConnsPerHost: 1,
	}
	defer transport.CloseIdleConnections()
	forwarder := &httputil.ReverseProxy{
		Transport: &exchanger{c, transport}, FlushInterval: -1, ErrorLog: quiet,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host, r.Out.URL.RawQuery = scheme, c.String(), r.In.URL.RawQuery
			r.Out.Host = strings.TrimSuffix(c.String(), map[string]string{"http": ":80", "https": ":443"}[scheme])
		},
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			if r.Context().Err() == nil {
				http.Error(w, c.report(err).Message, http.StatusBadGateway)
			}
		},
	}
	server := &http.Server{
		ReadHeaderTimeout: requestPatience, IdleTimeout: 5 * requestPatience, MaxHeaderBytes: maxHeaderBytes, ErrorLog: quiet,
		BaseContext: func(net.Listener) context.Context { return c.ctx },
	}
	var done sync.WaitGroup
	done.Add(1)
	server.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateClosed || state == http.StateHijacked { // a hijacker is still counted as a handler
			done.Done()
		}
	}
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		done.Add(1)
		defer done.Done()
		if r.Method == http.MethodConnect || r.URL.Opaque != "" || !c.isAddressedBy(r.Host) {
			refusal := c.refusal(NotAllowed, "a connection to %s can't carry a request for %.80q", c, r.Host)
			http.Error(w, c.report(refusal).Message, http.StatusMisdirectedRequest)
			return
		}
		forwarder.ServeHTTP(w, r)
	})
	var conn net.Conn = endingConn{client}
	if scheme == "https" {
		conn = tls.Server(conn, &tls.Config{
			NextProtos:     []string{"http/1.1"},
			GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return config.Authority.issue(c.host) },
		})
	}
	_ = server.Serve(&oneConn{conn: conn, address: conn.LocalAddr()})
	done.Wait()
}

func (c *connection) isAddressedBy(hostHeader string) bool {
	named := url.URL{Host: cmp.Or(hostHeader, c.String())} // HTTP/1.0 may leave it out
	host, err := targetHost(named.Hostname())
	return err == nil && host == c.host && slices.Contains([]string{"", strconv.Itoa(int(c.port))}, named.Port())
}

// An exchanger makes a connection's requests, with credentials, recording or replay.
type exchanger struct {
	*connection
	transport *http.Transport
}

func (e *exchanger) RoundTrip(request *http.Request) (*http.Response, error) {
	config := e.proxy.config
	// Without the request's values, 1xx answers aren't passed on around the mask.
	ctx, cancel := context.WithCancel(e.ctx)
	context.AfterFunc(request.Context(), cancel)
	request = request.Clone(ctx)
	if config.Replay != nil {
		return config.Replay.answer(e.connection, request)
	}
	// The transport then asks for gzip and undoes it, so the mask sees plain text.
	request.Header.Del("Accept-Encoding")
	request.Header.Del("Sec-WebSocket-Extensions")
	var secrets mask
	isEchoed := strings.EqualFold(request.Method, "TRACE") || strings.EqualFold(request.Method, "TRACK")
	if !isEchoed {
		secrets = e.setCallersHeaders(request) // first, so that the operator's stand
	}
	for _, credential := range e.credentials() {
		if isEchoed || request.URL.Scheme == "http" && !credential.PlainHTTP {
			continue
		}
		forms, err := credential.apply(request.Header)
		if err != nil {
			return nil, err
		}
		secrets = append(secrets, forms...)
	}
	slices.Sort(secrets)
	secrets = slices.Compact(secrets)
	key := newExchangeKey(request)
	original, err := e.transport.RoundTrip(request)
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		return nil, refusal
	} else if err != nil {
		return nil, errors.New(secrets.text(err.Error()))
	}
	response := *original
	response.Trailer = nil // they come after the mask has seen the header
	if len(secrets) > 0 {
		if err := secrets.response(&response); err != nil {
			_ = original.Body.Close()
			return nil, err
		}
	}
	if config.Record != nil && response.StatusCode != http.StatusSwitchingProtocols {
		config.Record.watch(e.connection, key, &response)
	}
	return &response, nil
}

func (m mask) response(response *http.Response) error {
	for _, encoding := range response.Header.Values("Content-Encoding") {
		if !strings.EqualFold(encoding, "identity") && response.Body != http.NoBody {
			return errors.New("its answer is in an encoding that was not asked for, and can't be searched for the secret")
		}
	}
	m.header(response.Header)
	masked := &maskedBody{ReadCloser: response.Body, mask: m}
	if upgraded, ok := response.Body.(io.Writer); ok {
		response.Body = struct {
			io.ReadCloser
			io.Writer
		}{masked, upgraded}
	} else if response.Body != http.NoBody {
		response.Body = masked
	}
	return nil
}

// An endingConn ends its data properly when the HTTP server closes it.
type endingConn struct{ *sandboxConn }

func (p endingConn) Close() error {
	if p.connection.ctx.Err() == nil {
		_ = p.SetWriteDeadline(time.Now().Add(requestPatience))
		_ = p.CloseWrite()
	}
	return p.sandboxConn.Close()
}

// oneConn is a listener that has one connection to give.
type oneConn struct {
	conn    net.Conn
	address net.Addr
}

func (l *oneConn) Accept() (net.Conn, error) {
	conn := l.conn
	if l.conn = nil; conn == nil {
		return nil, net.ErrClosed
	}
	return conn, nil
}

func (l *oneConn) Close() error   { return nil }
func (l *oneConn) Addr() net.Addr { return l.address }
