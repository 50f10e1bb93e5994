package mcp

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/gateway/openapi"
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/budget"
	"github.com/cellblock/cellblock/internal/tenants"
)

const (
	connectionHeader = "Mcp-Session-Id"
	// Many clients never say goodbye, so a connection ends when it has been quiet for
	// long, or is the quietest of a pool or a session that has too many.
	connectionTimeout = 8 * time.Hour
	maxInPool         = 512
	maxForSession     = 16
	maxRequestBytes   = 16 << 20
	// maxGreetingBytes bounds a first request, which is kept for as long as its connection.
	maxGreetingBytes = 256 << 10
	// sdkCopies is how many more times a body counts, for what the SDK makes of it.
	sdkCopies = 2
)

type face struct {
	gateway   http.Handler
	baseURL   string
	node      string
	log       *slog.Logger
	transport *sdk.StreamableHTTPHandler
	schemas   *sdk.SchemaCache

	mu      sync.Mutex
	remotes map[string]*remote
}

// A remote is a connection over HTTP. It answers only to the credentials that made it.
type remote struct {
	*connection
	pool
	onlySession string
	owner       [sha256.Size]byte
	lastUsed    time.Time // guarded by the face's lock
}

// A pool is the connections that may push each other out. That deletes a
// connection's session, so no token shares a pool with one that may do more.
type pool struct {
	tenant         string
	scope          tenants.Scope
	isSessionToken bool
}

func newRemote(caller web.Caller, owner [sha256.Size]byte) *remote {
	return &remote{pool: pool{caller.Tenant, caller.Scope, caller.OnlySession != ""}, onlySession: caller.OnlySession, owner: owner, lastUsed: time.Now()}
}

type serverKey struct{}

// Register adds /mcp. Its tools call gateway, in this process, as their caller.
// There is no GET, since the server never speaks first.
func Register(router *web.Router, gateway http.Handler) {
	f := &face{gateway: gateway, baseURL: router.BaseURL, node: router.Cluster.Name(), log: router.Log, schemas: sdk.NewSchemaCache(), remotes: map[string]*remote{}}
	f.transport = sdk.NewStreamableHTTPHandler(func(r *http.Request) *sdk.Server {
		return r.Context().Value(serverKey{}).(*sdk.Server)
	}, &sdk.StreamableHTTPOptions{
		SessionTimeout: connectionTimeout, MaxRequestBodyBytes: maxRequestBytes,
		// The gateway checks hosts and origins itself, and allows for a proxy in front.
		DisableLocalhostProtection: true,
	})
	parameters := []openapi.Parameter{openapi.String("session"), openapi.String("image"), openapi.String("profile"), openapi.String("workspace"), openapi.Boolean("keep"), openapi.Boolean("sudo")}
	for _, pattern := range []string{"POST /mcp", "DELETE /mcp"} {
		router.Add(web.Route{Pattern: pattern, Scope: tenants.Read, SessionTokens: true, Relay: web.ToMCPNode, Parameters: parameters, Handler: f.serve})
	}
}

func (f *face) serve(w http.ResponseWriter, r *web.Request) error {
	presented := credentialsOf(r.Request)
	owner, id := sha256.Sum256(fmt.Appendf(nil, "%q %q %q", r.Tenant, presented.header, presented.token)), r.Header.Get(connectionHeader)
	if id == "" {
		return f.connect(w, r, presented, owner)
	}
	f.mu.Lock()
	known := f.remotes[id]
	isTheirs := known != nil && known.owner == owner && known.open.Err() == nil
	if isTheirs {
		known.lastUsed = time.Now()
	}
	f.mu.Unlock()
	if !isTheirs {
		return web.Errorf(http.StatusNotFound, "this token has no such MCP connection; initialize a new one")
	}
	if r.Method == http.MethodDelete {
		known.hangUp() // removeAtEnd does the rest
		return web.NoContent(w, nil)
	}
	if err := admitBody(w, r, maxRequestBytes); err != nil {
		return err
	}
	f.pass(w, r, known)
	return nil
}

// admitBody reads ahead of the SDK, which has no deadline, and decodes all into maps.
func admitBody(w http.ResponseWriter, r *web.Request, limit int64) error {
	body, err := web.ReadBody(w, r, limit)
	r.Body = io.NopCloser(bytes.NewReader(body))
	if err = cmp.Or(err, web.CheckJSON(body)); err != nil || len(body) <= budget.FreeBytes {
		return err
	}
	return budget.Of(r.Context()).Take(sdkCopies * int64(len(body)))
}

func (f *face) pass(w http.ResponseWriter, r *web.Request, to *remote) {
	f.transport.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), serverKey{}, to.server)))
}

func (f *face) connect(w http.ResponseWriter, r *web.Request, presented credentials, owner [sha256.Size]byte) error {
	query := r.URL.Query()
	options := Options{Session: cmp.Or(query.Get("session"), r.OnlySession), Image: query.Get("image"), Profile: query.Get("profile"), Workspace: query.Get("workspace")}
	keep, keepErr := web.QuerySwitch(r, "keep")
	sudo, sudoErr := web.QuerySwitch(r, "sudo")
	if err := cmp.Or(keepErr, sudoErr); err != nil {
		return err
	}
	if err := admitBody(w, r, maxGreetingBytes); err != nil {
		return err
	}
	options.Keep, options.Sudo = keep, sudo
	gateway, err := client.New("http://gateway"+f.baseURL, &client.Options{HTTPClient: &http.Client{Transport: inProcess{f.gateway, presented}}})
	if err != nil {
		return err
	}
	id := strings.TrimPrefix(f.node+"."+rand.Text(), ".") // other nodes relay by its first part
	fresh := newRemote(r.Caller, owner)
	fresh.connection = newConnection(gateway, options, sdk.ServerOptions{GetSessionID: func() string { return id }, SchemaCache: f.schemas})
	f.add(id, fresh)
	defer func() { go f.removeAtEnd(id, fresh) }()
	f.pass(w, r, fresh)
	return nil
}

func (f *face) add(id string, fresh *remote) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if fresh.isSessionToken {
		f.makeRoom(maxForSession, func(other *remote) bool { return other.pool == fresh.pool && other.onlySession == fresh.onlySession })
	}
	f.makeRoom(maxInPool, func(other *remote) bool { return other.pool == fresh.pool })
	f.remotes[id] = fresh
}

// makeRoom ends the quietest of the connections that count, if they are at their limit.
func (f *face) makeRoom(limit int, counts func(*remote) bool) {
	count, quietest := 0, ""
	for id, other := range f.remotes {
		if counts(other) {
			if count++; quietest == "" || other.lastUsed.Before(f.remotes[quietest].lastUsed) {
				quietest = id
			}
		}
	}
	if count >= limit {
		f.remotes[quietest].hangUp()
		delete(f.remotes, quietest)
	}
}

// removeAtEnd waits for a connection's end, which is at once if it was never initialized.
func (f *face) removeAtEnd(id string, ending *remote) {
	for session := range ending.server.Sessions() {
		stop := context.AfterFunc(ending.open, func() { _ = session.Close() })
		_ = session.Wait() // how it ended makes no difference
		stop()
	}
	ending.hangUp()
	f.mu.Lock()
	delete(f.remotes, id)
	f.mu.Unlock()
	if err := ending.sessions.release(); err != nil {
		f.log.Warn("an MCP connection's session is left until its lifetime ends", "tenant", ending.tenant, "error", err)
	}
}
