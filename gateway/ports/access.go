package ports

import (
	"crypto/subtle"
	"net/http"
	"net/url"
	"strings"

	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/tenants"
)

const (
	secretParameter = "cellblock_secret"
	secretHeader    = "Cellblock-Secret"
	cookieName      = "cellblock-port"
	// hostPrefix has browsers keep other hosts from setting a cookie. It needs TLS.
	hostPrefix    = "__Host-"
	trafficHeader = "E2B-Traffic-Access-Token"
)

// errPrivate doesn't say whether the port is open.
var errPrivate = web.Errorf(http.StatusForbidden, "This port is private, or not open. Its URL with the secret lets you in.")

// credentials say how a request has shown the port's secret.
type credentials struct {
	hasLink, hasHeader, hasCookie bool
	// token is one of the gateway's that may run code in the session, or nil.
	token *web.Caller
}

// takeCredentials removes all of the gateway's from a request, right or wrong, and leaves the server's own.
func (s *Server) takeCredentials(r *request, secret string) (shown credentials) {
	isSecret := func(text string) bool { return subtle.ConstantTimeCompare([]byte(text), []byte(secret)) == 1 }
	isToken := func(text string) bool {
		for _, token := range []string{text, strings.TrimPrefix(text, "e2b_")} {
			if !s.router.Tokens.Recognizes(token) {
				continue
			}
			caller, err := s.router.Tokens.Check(token)
			if err == nil && caller.Tenant == r.Tenant && caller.Scope.Covers(tenants.Execute) && (caller.OnlySession == "" || caller.OnlySession == r.session) {
				shown.token = &caller
			}
			return true
		}
		return false
	}
	r.target.RawQuery = withoutPairs(r.target.RawQuery, "&", func(name, value string) bool {
		shown.hasLink = shown.hasLink || (name == secretParameter && isSecret(value))
		value, _ = url.QueryUnescape(value) // what can't be read is no token
		return name == secretParameter || (name == "token" && isToken(strings.TrimSpace(value)))
	})
	shown.hasHeader = isSecret(r.Header.Get(secretHeader))
	for _, name := range []string{"Authorization", "X-API-Key", "X-Access-Token", trafficHeader} {
		for _, value := range r.Header.Values(name) {
			if _, token, _ := strings.Cut(value, " "); isToken(value) || isToken(strings.TrimSpace(token)) {
				r.Header.Del(name)
			}
		}
	}
	// Another port's page may have set a cookie of our name for the whole domain, so each is tried.
	cookies := withoutPairs(strings.Join(r.Header.Values("Cookie"), "; "), ";", func(name, value string) bool {
		shown.hasCookie = shown.hasCookie || (isOurCookie(name) && isSecret(value))
		return isOurCookie(name)
	})
	if r.Header.Set("Cookie", strings.TrimSpace(cookies)); cookies == "" {
		r.Header.Del("Cookie")
	}
	r.Header.Del(trafficHeader)
	for name := range r.Header {
		if strings.HasPrefix(name, "Cellblock-") {
			delete(r.Header, name)
		}
	}
	return shown
}

// withoutPairs leaves the rest of a list of NAME=VALUE exactly as it was.
func withoutPairs(list, separator string, drops func(name, value string) bool) string {
	var kept []string
	for pair := range strings.SplitSeq(list, separator) {
		if name, value, _ := strings.Cut(pair, "="); !drops(strings.TrimSpace(name), strings.TrimSpace(value)) {
			kept = append(kept, pair)
		}
	}
	return strings.Join(kept, separator)
}

func isOurCookie(name string) bool { return strings.TrimPrefix(name, hostPrefix) == cookieName }

func (s *Server) cookie(r *request, secret string) *http.Cookie {
	cookie := &http.Cookie{Name: cookieName, Value: secret, Path: "/", HttpOnly: true, SameSite: http.SameSiteLaxMode}
	if s.site.scheme == "https" {
		cookie.Name, cookie.Secure = hostPrefix+cookieName, true
	}
	// In another site's frame only such a cookie is kept, and it is sent only beneath that site.
	if r.Header.Get("Sec-Fetch-Dest") == "iframe" {
		cookie.Secure, cookie.Partitioned, cookie.SameSite = true, true, http.SameSiteNoneMode
	}
	return cookie
}

func isBrowser(r *http.Request) bool { return strings.HasPrefix(r.UserAgent(), "Mozilla/") }

// isNavigation says that a browser wants a page to show.
func isNavigation(r *http.Request) bool {
	if mode := r.Header.Get("Sec-Fetch-Mode"); mode != "" {
		return r.Method == http.MethodGet && mode == "navigate"
	}
	return r.Method == http.MethodGet && isBrowser(r) && strings.HasPrefix(r.Header.Get("Accept"), "text/html")
}

// isFromItself says that no page but the port's own has caused a request. SameSite can't tell,
// since all ports may be one site. Browsers send no Sec-Fetch-Site over plain HTTP to another
// machine, and some none for a WebSocket.
func isFromItself(r *http.Request, origin string) bool {
	if site := r.Header.Get("Sec-Fetch-Site"); site != "" {
		return site == "same-origin" || site == "none"
	}
	if from := r.Header.Get("Origin"); from != "" {
		return strings.EqualFold(from, origin)
	}
	return !isBrowser(r) || strings.HasPrefix(r.Referer(), origin+"/")
}
