package ports

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"html/template"
	"net/http"
	"strings"

	"github.com/cellblock/cellblock/gateway/web"
)

// goOn keeps the fragment, and leaves the address with the secret out of the tab's history.
const goOn = `location.replace(document.links[0].href + location.hash)`

var (
	goOnDigest = sha256.Sum256([]byte(goOn))
	pagePolicy = "default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-" + base64.StdEncoding.EncodeToString(goOnDigest[:]) + "'"
	pageHTML   = template.Must(template.New("").Parse(`<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>Port {{.Port}} · Cellblock</title>
<style>html { color-scheme: light dark; font: 16px/1.5 system-ui } body { max-width: 36em; margin: 15vh auto; padding: 0 1em }</style>
<h1>Port {{.Port}}</h1>
<p>{{.Text}}</p>
{{with .Command}}<p>This command gives that URL: <code>{{.}}</code></p>{{end}}
{{with .Link}}<p><a href="{{.}}">{{$.Label}}</a></p>{{end}}
{{if .GoesOn}}<script>` + goOn + `</script>{{end}}
`))
)

// A page is the gateway's own, at a port's origin. The port's scripts can read it, so it never asks for a token.
type page struct {
	Port                       uint16
	Text, Command, Link, Label string
	GoesOn                     bool
}

func (p page) write(w http.ResponseWriter, status int, policy string) error {
	header := w.Header()
	header.Set("Content-Type", "text/html; charset=utf-8")
	header.Set("Content-Security-Policy", policy)
	header.Set("Referrer-Policy", "origin") // isFromItself may need one
	header.Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	return pageHTML.Execute(w, p)
}

// writeEntrance follows the trade of a secret for a cookie. After a redirect, the browser would
// say that the next request still comes from the page that had the link.
func writeEntrance(w http.ResponseWriter, r *request) error {
	return page{Port: r.port, Text: "Opening…", Link: r.origin + r.target.RequestURI(), Label: "Continue", GoesOn: true}.write(w, http.StatusOK, pagePolicy)
}

// writeQuestion is for a user whom another page has sent here, and that page may be a sandbox's.
func writeQuestion(w http.ResponseWriter, r *request) error {
	link := r.origin + r.target.RequestURI()
	return page{Port: r.port, Text: "Another page has sent you to this private port. Go on only if you meant to.", Link: link, Label: "Continue to " + link}.
		write(w, http.StatusForbidden, pagePolicy+"; frame-ancestors 'none'")
}

// explain gives a browser a page, and a program JSON with the fields that E2B's users expect.
func (s *Server) explain(w http.ResponseWriter, r *request, err error) {
	status := web.StatusOf(err)
	if status == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", "2")
	}
	if r.ContentLength != 0 {
		web.LeaveBody(w)
	}
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if !strings.Contains(r.Header.Get("Accept"), "text/html") {
		body := web.DescribeError(err)
		body["code"], body["sandboxId"], body["port"] = status, r.session, r.port
		_ = web.WriteJSON(w, status, body) // it always encodes
		return
	}
	p := page{Port: r.port, Text: err.Error()}
	if errors.Is(err, errPrivate) {
		p.Command = fmt.Sprintf("cellblock port %.8s %d", r.session, r.port)
		if s.site.console != "" {
			p.Link, p.Label = s.site.console+"#session="+r.session+"&tab=ports", "Open it from the console"
		}
	}
	_ = p.write(w, status, pagePolicy) // a client that has left can't be told
}
