package console

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"html"
	"net/url"
	"strings"
)

var (
	//go:embed pages/index.html
	indexHTML string
	//go:embed pages/frame.html
	frameHTML string
	//go:embed pages/frame.css
	frameCSS string
	//go:embed pages/frame.js
	frameJS string
)

// With no Trusted Types policy, the browser refuses to parse any string as HTML in the page.
const indexPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; frame-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// indexPage names its files by the whole path, since it is served both with and without a final slash.
func indexPage(baseURL string) file {
	base := html.EscapeString((&url.URL{Path: baseURL}).EscapedPath())
	return newFile("index.html", []byte(strings.ReplaceAll(indexHTML, "{base}", base)), indexPolicy)
}

// framePage shows a sandbox's HTML, in an origin of its own. Only the frame's own
// script runs: no policy could keep a sandbox's script off the network, as WebRTC obeys none.
func framePage() file {
	digest := sha256.Sum256([]byte(frameJS))
	policy := "sandbox allow-scripts; default-src 'none'; script-src 'sha256-" + base64.StdEncoding.EncodeToString(digest[:]) + "'; " +
		"style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'self'"
	return newFile("frame.html", []byte(strings.NewReplacer("{style}", frameCSS, "{script}", frameJS).Replace(frameHTML)), policy)
}
