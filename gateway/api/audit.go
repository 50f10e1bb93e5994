package api

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/cellblock/cellblock/internal/audit"
	"github.com/cellblock/cellblock/sandbox/link"
)

// audited puts a route on files in the audit log, also when its handler aborts
// the response with a panic.
func audited(action string, handler sandboxHandler) sandboxHandler {
	return func(w http.ResponseWriter, c *sandboxCall) (err error) {
		err = http.ErrAbortHandler
		defer func() {
			if c.fault == nil {
				event := audit.Event{Type: audit.File, Action: action, Path: cmp.Or(c.query.Get("path"), "."), Bytes: c.moved.Load(), Detail: c.query.Get("to")}
				c.router.Record(c.Request, c.k, event, err)
			}
		}()
		return handler(w, c)
	}
}

// recordStart logs a hash, since a command line may hold a secret. So may the error.
func (c *sandboxCall) recordStart(action string, spec link.CommandSpec, id string, err error) {
	event := audit.Event{Type: audit.Command, Action: action, Name: id}
	if text := cmp.Or(spec.Script, strings.Join(spec.Argv, "\x00")); text != "" {
		event.CodeHash = audit.HashCode(text)
	}
	if err != nil {
		event.Outcome = "failed"
	}
	c.router.Record(c.Request, c.k, event, nil)
}

func (c *sandboxCall) recordEnd(id string, ended link.Command, began time.Time, err error) {
	event := audit.Event{Type: audit.Command, Action: "end", Name: id, Duration: time.Since(began)}
	if ended.TimedOut {
		event.Outcome = "timeout"
	} else if ended.Exit != nil {
		event.Outcome = fmt.Sprintf("exit %d", ended.Exit.Code)
	}
	c.router.Record(c.Request, c.k, event, err)
}
