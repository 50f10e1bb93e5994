package gateway

import (
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/cellblock/cellblock/gateway/ports"
	"github.com/cellblock/cellblock/gateway/web"
)

// exposedHeaders are those of any face that a browser would else hide from a page.
const exposedHeaders = "Accept-Ranges, Allow, Cellblock-Page-Rows, Cellblock-Total-Rows, Content-Disposition, Content-Range, " +
	"ETag, Location, Mcp-Session-Id, Retry-After, X-Next-Token"

// admitOrigin refuses pages of other origins, WebSockets too, unless they are
// allowed, and answers CORS preflights. It reports whether to go on.
func (g *Gateway) admitOrigin(w http.ResponseWriter, r *http.Request) bool {
	if err := g.checkOrigin(r); err != nil {
		web.WriteError(w, err)
		return false
	}
	if origin := r.Header.Get("Origin"); origin != "" {
		header := w.Header()
		header.Set("Access-Control-Allow-Origin", origin)
		header.Set("Access-Control-Allow-Credentials", "true") // Jupyter's browser client always asks for them
		header.Set("Access-Control-Expose-Headers", exposedHeaders)
		header.Add("Vary", "Origin")
	}
	if r.Method != http.MethodOptions {
		return true
	}
	w.Header().Set("Access-Control-Allow-Methods", "GET, POST, PUT, PATCH, DELETE, OPTIONS")
	w.Header().Set("Access-Control-Allow-Headers", strings.Join(append(r.Header.Values("Access-Control-Request-Headers"), "Authorization", "Content-Type"), ", "))
	w.Header().Set("Access-Control-Max-Age", "600")
	w.WriteHeader(http.StatusNoContent)
	return false
}

func (g *Gateway) checkOrigin(r *http.Request) error {
	origin := r.Header.Get("Origin")
	if origin == "" && g.cfg.IsOpen && isEmbedded(r) { // it needs no token, so it would be the user's
		origin = "null"
		if referer, err := url.Parse(r.Referer()); err == nil && referer.Host != "" {
			origin = referer.Scheme + "://" + referer.Host
		}
	}
	if parsed, err := url.Parse(origin); err == nil && ports.IsHost(parsed.Host) {
		return web.Errorf(http.StatusForbidden, "a page of a session's port may never call the gateway")
	}
	if origin != "" && !isAllowedOrigin(origin, r.Host, g.cfg.AllowOrigins) {
		return web.Errorf(http.StatusForbidden, "the origin %.200q may not call this gateway; allow it with --allow-origin", origin)
	}
	return nil
}

// isEmbedded says that another origin's page has asked for an image, a script or a frame, for which browsers send no Origin.
func isEmbedded(r *http.Request) bool {
	site := r.Header.Get("Sec-Fetch-Site")
	return (site == "cross-site" || site == "same-site") && r.Header.Get("Sec-Fetch-Dest") != "document"
}

// isAllowedOrigin leaves "null" out of "*", since a port's page can make a frame with that origin.
func isAllowedOrigin(origin, host string, allowed []string) bool {
	if parsed, err := url.Parse(origin); err == nil && parsed.Host != "" && strings.EqualFold(parsed.Host, host) {
		return true
	}
	return slices.ContainsFunc(allowed, func(entry string) bool {
		return (entry == "*" && origin != "null") || strings.EqualFold(strings.TrimSuffix(strings.TrimSpace(entry), "/"), origin)
	})
}
