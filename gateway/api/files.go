package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"strconv"
	"strings"
	"sync/atomic"
	"unicode/utf8"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/gateway/agent"
	"github.com/cellblock/cellblock/gateway/commands"
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/sandbox/remote"
)

type sandboxHandler func(http.ResponseWriter, *sandboxCall) error

// inSandbox serves a route on the files or commands of the session named by {id}.
func (f *face) inSandbox(handler sandboxHandler) web.Handler {
	return f.router.InSession(func(w http.ResponseWriter, r *web.Request, k *kernels.Kernel) error {
		call := &sandboxCall{Request: r, router: f.router, k: k, query: r.URL.Query(), release: func() {}}
		defer func() { call.release() }()
		return sandboxError(commands.Explain(k, r.PathValue("command"), handler(w, call)))
	})
}

// A sandboxCall is a request with a checked query. Of several faults it keeps the
// first, which connect returns, so a bad request never wakes a session.
type sandboxCall struct {
	*web.Request
	router  *web.Router
	k       *kernels.Kernel
	query   url.Values
	fault   error
	release func()
	// user is the account that a body names. Other routes name it in the query.
	user string
	// moved counts the bytes of a transfer.
	moved atomic.Int64
}

func (c *sandboxCall) require(holds bool, format string, args ...any) {
	if !holds && c.fault == nil {
		c.fault = web.Errorf(http.StatusBadRequest, format, args...)
	}
}

func (c *sandboxCall) text(name string) string {
	c.require(c.query.Get(name) != "", "the query needs %s", name)
	return c.query.Get(name)
}

func (c *sandboxCall) flag(name string) bool {
	value, err := web.QuerySwitch(c.Request, name)
	c.require(err == nil, "%v", err)
	return value
}

func (c *sandboxCall) number(name string, fallback, least, most int64) int64 {
	if !c.query.Has(name) {
		return fallback
	}
	value, err := strconv.ParseInt(c.query.Get(name), 10, 64)
	c.require(err == nil && value >= least && value <= most, "%s must be a whole number from %d to %d, not %.40q", name, least, most, c.query.Get(name))
	return value
}

// connect holds the session awake until the request ends.
func (c *sandboxCall) connect() (*remote.Client, error) {
	if c.fault != nil {
		return nil, c.fault
	}
	sandbox, release, err := c.caller().Remote(cmp.Or(c.user, c.query.Get("user")))
	if err == nil {
		c.release = release
	}
	return sandbox, err
}

var statusOfCause = map[link.Cause]int{
	link.CauseNotFound: http.StatusNotFound, link.CauseDenied: http.StatusForbidden, link.CauseExists: http.StatusConflict,
	link.CauseConflict: http.StatusConflict, link.CauseInvalid: http.StatusBadRequest,
	link.CauseNoSpace: http.StatusInsufficientStorage, link.CauseBusy: http.StatusServiceUnavailable,
}

func sandboxError(err error) error {
	_, isRefusal := errors.AsType[*remote.Error](err)
	switch status, isKnown := statusOfCause[remote.CauseOf(err)]; {
	case isKnown:
		return web.Errorf(status, "%v", err)
	case isRefusal || errors.Is(err, link.ErrProtocol):
		return web.Errorf(http.StatusBadGateway, "%v", err)
	case errors.Is(err, remote.ErrCut):
		return web.Errorf(http.StatusServiceUnavailable, "%v", err)
	case errors.Is(err, link.ErrClosed):
		return web.Errorf(http.StatusServiceUnavailable, "the operation was cut short: the session hibernated, restarted, rolled back or ended")
	case errors.Is(err, remote.ErrSilent) || errors.Is(err, context.DeadlineExceeded):
		return web.Errorf(http.StatusGatewayTimeout, "%v", err)
	}
	return err
}

func describeFile(entry link.Entry) client.FileInfo {
	model := client.FileInfo{
		Name: path.Base(string(entry.Path)), Path: string(entry.Path), Type: entry.Type, Size: entry.Size,
		Mode: fmt.Sprintf("%04o", entry.Mode), Modified: entry.Modified, Target: string(entry.Target), TargetType: entry.TargetType,
		Metadata: entry.Metadata,
	}
	if !utf8.ValidString(model.Path) {
		model.EncodedPath = url.QueryEscape(model.Path)
	}
	return model
}

func writeFileEntry(w http.ResponseWriter, status int, entry link.Entry, err error) error {
	if err != nil {
		return err
	}
	return web.WriteJSON(w, status, describeFile(entry))
}

func statFile(w http.ResponseWriter, c *sandboxCall) error {
	sandbox, err := c.connect()
	if err != nil {
		return err
	}
	entry, err := sandbox.Stat(c.Context(), c.query.Get("path"))
	return writeFileEntry(w, http.StatusOK, entry, err)
}

func listFiles(w http.ResponseWriter, c *sandboxCall) error {
	depth, limit := c.number("depth", 1, 1, 64), c.number("limit", remote.MaxEntries, 1, remote.MaxEntries)
	sandbox, err := c.connect()
	if err != nil {
		return err
	}
	listing, err := sandbox.List(c.Context(), c.query.Get("path"), int(depth), int(limit))
	if err != nil {
		return err
	}
	return web.WriteJSON(w, http.StatusOK, client.Listing{
		Path: string(listing.Folder.Path), Entries: agent.DescribeEach(listing.Entries, describeFile), Truncated: listing.Truncated,
	})
}

func makeFolder(w http.ResponseWriter, c *sandboxCall) error {
	name := c.text("path")
	sandbox, err := c.connect()
	if err != nil {
		return err
	}
	entry, isNew, err := sandbox.Mkdir(c.Context(), name)
	if isNew {
		return writeFileEntry(w, http.StatusCreated, entry, err)
	}
	return writeFileEntry(w, http.StatusOK, entry, err)
}

func moveFile(w http.ResponseWriter, c *sandboxCall) error {
	from, to, mayReplace := c.text("path"), c.text("to"), c.flag("overwrite")
	c.require(!strings.HasSuffix(to, "/"), "to must be the new name, not the folder for it")
	sandbox, err := c.connect()
	if err != nil {
		return err
	}
	entry, err := sandbox.Move(c.Context(), from, to, mayReplace)
	return writeFileEntry(w, http.StatusOK, entry, err)
}

func removeFile(w http.ResponseWriter, c *sandboxCall) error {
	name, withContents := c.text("path"), c.flag("recursive")
	sandbox, err := c.connect()
	if err != nil {
		return err
	}
	return web.NoContent(w, sandbox.Remove(c.Context(), name, withContents))
}
