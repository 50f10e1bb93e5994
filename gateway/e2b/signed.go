package e2b

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/kernels"
)

const (
	maxSignedPathBytes = 4096
	searchPatience     = 10 * time.Second
	// restShare times the length of a search in vain passes before the next, so strangers get a tenth of a core.
	restShare   = 9
	longestRest = time.Second
)

var errBadSignature = web.Errorf(http.StatusUnauthorized, "the signature is not valid, or its sandbox is gone")

// IsSigned says that a request is for a URL from uploadUrl or downloadUrl.
func IsSigned(r *http.Request) bool {
	return strings.HasSuffix(r.URL.Path, "/files") && !strings.Contains(r.URL.Path, "/v1/") && r.URL.Query().Has("signature")
}

// signedURLs serves what IsSigned picks out. The SDKs sign with a sandbox's token and name no
// sandbox, so it looks for the one whose token gives the signature.
type signedURLs struct {
	router *web.Router
	// Each lets one search run at a time: of this node's sessions, and of the cluster's, which is slower.
	here, everywhere chan struct{}
}

// NewSignedURLs gives a handler that passes such requests to the router, with the token that signed them.
func NewSignedURLs(router *web.Router) http.Handler {
	return signedURLs{router, make(chan struct{}, 1), make(chan struct{}, 1)}
}

func (s signedURLs) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Access-Control-Allow-Origin", "*") // the URL is all the authority, and is meant for browsers
	operation, isKnown := map[string]string{http.MethodGet: "read", http.MethodPost: "write", http.MethodOptions: ""}[r.Method]
	switch {
	case r.URL.Path != "/files" || !isKnown:
		writeError(w, web.Errorf(http.StatusNotFound, "a signature is only for GET or POST of /files"))
		return
	case operation == "":
		w.Header().Set("Access-Control-Allow-Headers", "*")
		w.WriteHeader(http.StatusNoContent)
		return
	}
	query := r.URL.Query()
	id, token, err := s.find(r.Context(), operation, query)
	if err != nil {
		writeError(w, err)
		return
	}
	// Nothing that the signature doesn't cover goes on.
	r = r.Clone(r.Context())
	r.URL.RawQuery = url.Values{"path": {query.Get("path")}, "username": {query.Get("username")}}.Encode()
	header := http.Header{"E2b-Sandbox-Id": {id}, "X-Access-Token": {token}}
	for _, name := range []string{"Content-Type", "Content-Encoding", "Range"} {
		header[name] = r.Header[name]
	}
	if query.Get("path") != "" {
		header.Set(onePathHeader, "true")
	}
	r.Header = header
	s.router.ServeHTTP(w, r)
}

// onePathHeader keeps a form's further files from going to paths that were not signed.
const onePathHeader = "Cellblock-One-Path"

func (s signedURLs) find(ctx context.Context, operation string, query url.Values) (id, token string, err error) {
	given, err := base64.RawStdEncoding.DecodeString(strings.TrimPrefix(query.Get("signature"), "v1_"))
	if err != nil || len(given) != sha256.Size || len(query.Get("path")) > maxSignedPathBytes || !isSignable(query.Get("username")) {
		return "", "", errBadSignature
	}
	before, after := query.Get("path")+":"+operation+":"+query.Get("username")+":", ""
	if expiry := query.Get("signature_expiration"); expiry != "" {
		if seconds, err := strconv.ParseInt(expiry, 10, 64); err != nil {
			return "", "", errBadSignature
		} else if seconds < time.Now().Unix() {
			return "", "", web.Errorf(http.StatusUnauthorized, "signature is already expired")
		}
		after = ":" + expiry
	}
	hasSigned := func(token string) bool {
		sum := sha256.Sum256([]byte(before + token + after))
		return subtle.ConstantTimeCompare(sum[:], given) == 1
	}
	id, token, err = s.search(ctx, s.here, s.router.Kernels.ListHere, hasSigned)
	if errors.Is(err, errBadSignature) && !s.router.Cluster.IsAlone() {
		return s.search(ctx, s.everywhere, s.router.Kernels.List, hasSigned)
	}
	return id, token, err
}

func (s signedURLs) search(ctx context.Context, turn chan struct{}, list func(tenant string) []kernels.View, hasSigned func(token string) bool) (id, token string, err error) {
	select {
	case turn <- struct{}{}:
	case <-ctx.Done():
		return "", "", ctx.Err()
	case <-time.After(searchPatience):
		return "", "", web.Errorf(http.StatusTooManyRequests, "too many signatures are being checked; try again")
	}
	began := time.Now()
	for _, tenant := range s.router.Tokens.Tenants() {
		for _, view := range list(tenant) {
			for _, signer := range view.Signers {
				if token, isKnown := s.router.Tokens.LastingToken(signer, view.ID); isKnown && hasSigned(token) {
					<-turn
					return view.ID, token, nil
				}
			}
		}
	}
	time.AfterFunc(min(restShare*time.Since(began), longestRest), func() { <-turn })
	return "", "", errBadSignature
}

// isSignable refuses a colon, with which one signature could be read as that of another path.
func isSignable(user string) bool { return len(user) <= 32 && !strings.Contains(user, ":") }
