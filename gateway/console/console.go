// Package console serves the web console: files that hold no tenant's data, and
// so need no token. All that the page shows, it fetches from the public API.
package console

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"net/http"
	"path"
	"strings"
	"time"

	"github.com/cellblock/cellblock/gateway/web"
)

//go:embed static
var static embed.FS

// contentTypes doesn't come from package mime, whose answers depend on the host.
var contentTypes = map[string]string{
	".css":  "text/css; charset=utf-8",
	".html": "text/html; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".svg":  "image/svg+xml",
}

// Register adds the console's routes.
func Register(router *web.Router) {
	router.Add([]web.Route{
		{Pattern: "GET /{$}", Scope: web.Public, Relay: web.Never, Handler: indexPage(router.BaseURL).serve},
		{Pattern: "GET /console/frame", Scope: web.Public, Relay: web.Never, Handler: framePage().serve},
		{Pattern: "GET /console/{asset...}", Scope: web.Public, Relay: web.Never, Handler: serveAsset(staticFiles())},
	}...)
}

func serveAsset(assets map[string]file) web.Handler {
	return func(w http.ResponseWriter, r *web.Request) error {
		asset, found := assets[r.PathValue("asset")]
		if !found {
			return web.Errorf(http.StatusNotFound, "the console has no file %.200q", r.PathValue("asset"))
		}
		return asset.serve(w, r)
	}
}

type file struct {
	body              []byte
	contentType, etag string
	// policy, if set, replaces the gateway's Content-Security-Policy, under which nothing runs.
	policy string
}

func newFile(name string, body []byte, policy string) file {
	return file{body, contentTypes[path.Ext(name)], fmt.Sprintf(`"%.12x"`, sha256.Sum256(body)), policy}
}

func (f file) serve(w http.ResponseWriter, r *web.Request) error {
	header := w.Header()
	header.Set("Content-Type", f.contentType)
	header.Set("Cache-Control", "no-cache") // so that an upgrade never mixes old modules with new
	header.Set("ETag", f.etag)
	if f.policy != "" {
		header.Set("Content-Security-Policy", f.policy)
	}
	http.ServeContent(w, r.Request, "", time.Time{}, bytes.NewReader(f.body))
	return nil
}

func staticFiles() map[string]file {
	files := map[string]file{}
	_ = fs.WalkDir(static, "static", func(name string, entry fs.DirEntry, _ error) error { // embedded files always read
		if !entry.IsDir() {
			body, _ := static.ReadFile(name)
			files[strings.TrimPrefix(name, "static/")] = newFile(name, body, "")
		}
		return nil
	})
	return files
}
