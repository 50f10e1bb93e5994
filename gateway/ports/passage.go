package ports

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/cellblock/cellblock/cluster"
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/session"
)

// A passage is a request that has been let in, on its way to the server and back.
type passage struct {
	*Server
	r     *request
	k     *kernels.Kernel
	open  session.OpenPort
	visit *kernels.Visit
	// cookie, if set, goes with the answer.
	cookie     *http.Cookie
	isByCookie bool
}

type passageKey struct{}

// A dialError is the gateway's own, while any other comes of what the server did.
type dialError struct{ error }

// newTransport keeps connections apart by a URL's host, which is PORT-SESSION.
func newTransport() *http.Transport {
	return &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			p := ctx.Value(passageKey{}).(*passage)
			conn, err := p.k.DialPort(ctx, p.open.Port)
			if err != nil {
				return nil, dialError{err}
			}
			return conn, nil
		},
		// The link already says whose server this is, and development servers sign for themselves.
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true, ServerName: localDomain}, TLSHandshakeTimeout: 30 * time.Second,
		// Node and uvicorn close theirs after five seconds, which would fail a POST that is just being sent.
		IdleConnTimeout: 4 * time.Second, MaxIdleConnsPerHost: 32,
		DisableCompression: true, MaxResponseHeaderBytes: 256 << 10,
	}
}

const bufferBytes = 128 << 10

type bufferPool struct{ pool sync.Pool }

var buffers = &bufferPool{sync.Pool{New: func() any { return new([bufferBytes]byte) }}}

func (b *bufferPool) Get() []byte       { return b.pool.Get().(*[bufferBytes]byte)[:] }
func (b *bufferPool) Put(buffer []byte) { b.pool.Put((*[bufferBytes]byte)(buffer)) }

func (p *passage) serve(ctx context.Context, w http.ResponseWriter) (err error) {
	r := p.r.WithContext(context.WithValue(ctx, passageKey{}, p))
	if r.ContentLength != 0 {
		_ = http.NewResponseController(w).EnableFullDuplex() // a server may answer as it reads
		r.Body = &traffic{reader: web.TimedBody(w, r.Body), Closer: r.Body, stir: p.visit.Stir}
	}
	stopCutting := func() bool { return false }
	defer func() { stopCutting() }()
	(&httputil.ReverseProxy{
		Transport: p.transport, BufferPool: buffers, ErrorLog: slog.NewLogLogger(p.router.Log.Handler(), slog.LevelDebug),
		// A stream is flushed at once anyway. This sends a small answer in one piece, and a slow one as it comes.
		FlushInterval: 5 * time.Millisecond,
		Rewrite:       func(request *httputil.ProxyRequest) { p.address(request.Out) },
		ModifyResponse: func(response *http.Response) error {
			p.visit.Settle()
			p.confine(response)
			stopCutting = context.AfterFunc(ctx, func() { web.Cut(w) })
			return nil
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, failure error) { err = failure },
	}).ServeHTTP(w, r)
	dialling, isDialling := errors.AsType[dialError](err)
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case isDialling && errors.Is(dialling.error, link.ErrNoListener):
		return web.Errorf(http.StatusBadGateway, "Nothing is listening on port %d of the session. Start a server there, on 127.0.0.1, ::1 or all addresses.", p.open.Port)
	case isDialling && p.open.Public && !errors.Is(dialling.error, kernels.ErrMoved) && !errors.Is(dialling.error, kernels.ErrNotFound):
		// The reason may name a tenant, or quote the session's output.
		return web.Errorf(http.StatusServiceUnavailable, "The session can't take this request just now.")
	case isDialling:
		return dialling.error
	}
	return web.Errorf(http.StatusBadGateway, "The server on port %d gave no answer in HTTP: %.200v", p.open.Port, err)
}

// innerHost is the Host that the server gets. Development servers refuse any but their own machine's.
func (p *passage) innerHost() string {
	port := strconv.Itoa(int(p.open.Port))
	if p.open.Host == "" {
		return localDomain + ":" + port
	}
	return strings.NewReplacer("${PORT}", port, "${HOST}", p.r.Host).Replace(p.open.Host)
}

func (p *passage) address(out *http.Request) {
	out.URL, out.Host = new(*p.r.target), p.innerHost()
	out.URL.Scheme, out.URL.Host = "http", fmt.Sprintf("%d-%s", p.open.Port, p.k.ID())
	if p.open.HTTPS {
		out.URL.Scheme = "https"
	}
	out.Header.Del("Expect")
	out.Header.Set("X-Forwarded-Host", p.r.Host)
	out.Header.Set("X-Forwarded-Proto", p.site.scheme)
	if referer, err := url.Parse(out.Referer()); err == nil && strings.Contains(referer.RawQuery, secretParameter) {
		out.Header.Del("Referer")
	}
	// Servers compare Origin with Host, so the port's own changes with that, and any other stays for
	// them to refuse. Next.js compares that of its actions with X-Forwarded-Host instead.
	if out.Host != p.r.Host && strings.EqualFold(out.Header.Get("Origin"), p.r.origin) && out.Header.Get("Next-Action") == "" {
		out.Header.Set("Origin", out.URL.Scheme+"://"+out.Host)
	}
}

// confine keeps an answer's effects to the port's own origin, and counts its traffic.
func (p *passage) confine(response *http.Response) {
	header := response.Header
	cookies := header.Values("Set-Cookie")
	header.Del("Set-Cookie")
	for _, cookie := range cookies {
		if cookie, isAllowed := confineCookie(cookie); isAllowed {
			header.Add("Set-Cookie", cookie)
		}
	}
	if p.cookie != nil {
		header.Add("Set-Cookie", p.cookie.String())
	}
	header.Del("Clear-Site-Data")            // it clears the cookies of the whole domain
	header.Set("Origin-Agent-Cluster", "?1") // no document.domain
	if !p.open.Public {
		header.Add("Cache-Control", "private") // a proxy in front must not give it to others
	}
	// Another port's page may share the browser's cache.
	if p.isByCookie {
		header.Del("Access-Control-Allow-Origin")
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Add("Vary", "Cookie, Sec-Fetch-Site")
	}
	if location := header.Get("Location"); location != "" {
		header.Set("Location", relocate(location, p.r.origin, p.innerHost(), p.open.Port))
	}
	if response.StatusCode == http.StatusMisdirectedRequest && cluster.IsRelayed(p.r.Context()) {
		response.StatusCode = http.StatusBadGateway // the relay would send the request again
	}
	incoming := &traffic{reader: response.Body, Closer: response.Body, stir: p.visit.Stir}
	if socket, isUpgraded := response.Body.(io.ReadWriteCloser); isUpgraded {
		response.Body = &twoWayTraffic{traffic: incoming, writer: socket}
	} else {
		response.Body = incoming
	}
}

// confineCookie makes a cookie its host's alone. It refuses one that would pass for the gateway's.
func confineCookie(line string) (confined string, isAllowed bool) {
	first, attributes, _ := strings.Cut(line, ";")
	name, _, _ := strings.Cut(strings.TrimLeft(first, "= \t"), "=") // browsers send a nameless cookie's value alone
	if attributes = withoutPairs(attributes, ";", func(name, _ string) bool { return strings.EqualFold(name, "domain") }); attributes != "" {
		first += ";" + attributes
	}
	return first, !isOurCookie(strings.TrimSpace(name))
}

// relocate turns a redirect to the server's own address into one to the port's.
func relocate(location, origin, innerHost string, port uint16) string {
	to, err := url.Parse(location)
	if err != nil || to.User != nil {
		return location
	}
	_, rest, _ := strings.Cut(location, "//"+to.Host)
	isLocal := cmp.Or(to.Port(), "80") == strconv.Itoa(int(port)) && strings.Contains(" localhost 127.0.0.1 0.0.0.0 ::1 ", " "+to.Hostname()+" ")
	if to.Host == innerHost || isLocal {
		return origin + rest
	}
	return location
}
