package api

import (
	"cmp"
	"net/http"

	"github.com/cellblock/cellblock/internal/audit"
	"github.com/cellblock/cellblock/kernels"
)

// audited puts a route on files in the audit log, also when its handler aborts
// the response with a panic.
func audited(action string, handler sandboxHandler) sandboxHandler {
	return func(w http.ResponseWriter, c *sandboxCall) (err error) {
		err = http.ErrAbortHandler
		defer func() {
			if c.fault == nil {
				event := audit.Event{Type: audit.File, Action: action, Path: cmp.Or(c.query.Get("path"), "."), Bytes: c.moved.Load(), Detail: c.query.Get("to")}
				if c.query.Get("user") == kernels.RootAccount {
					event.Name = kernels.RootAccount
				}
				c.router.Record(c.Request, c.k, event, err)
			}
		}()
		return handler(w, c)
	}
}
