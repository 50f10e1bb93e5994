package remote

import (
	"errors"

	"github.com/cellblock/cellblock/sandbox/link"
)

var errNoRoot = refuse(link.CauseConflict, "this session began under an older Cellblock, whose sandboxes have no root. Restart the session, which keeps its files, or make a new one")

// IsRoot reports whether the client came from AsRoot.
func (c *Client) IsRoot() bool { return c.session.AsRoot }

// ForUser gives a client that acts as root, and leaves to the user the files and folders that it makes.
func (c *Client) ForUser() *Client {
	root := c.AsRoot()
	root.forUser = true
	return root
}

// In gives a client with another working directory.
func (c *Client) In(dir string) *Client {
	moved := *c
	moved.session.Dir = dir
	return &moved
}

// forAccount makes a request the client's account's.
func (c *Client) forAccount(request link.Request) link.Request {
	if c.IsRoot() {
		return request.AsRoot()
	}
	return request
}

// lacksRoot tells an old guest's answer to root from one to any other new operation.
func lacksRoot(request link.Request, err error) bool {
	return errors.Is(err, link.ErrUnknownOp) && request.Kernel != nil && request.Kernel.AsRoot
}
