package e2b

import (
	"cmp"

	"github.com/cellblock/cellblock/gateway/commands"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/sandbox/remote"
)

const rootHome = "/root"

func (c *call) caller() commands.Caller {
	return commands.Caller{Router: c.router, Request: c.Request, Kernel: c.k}
}

// remote acts as the user that the call names, or else as the image's. As in E2B, each begins in
// its own home, unless the image has a working directory.
func (c *call) remote() (client *remote.Client, release func(), err error) {
	named, _, _ := c.BasicAuth()
	client, release, err = c.caller().Remote(cmp.Or(c.URL.Query().Get("username"), named))
	if err == nil && client.IsRoot() && c.k.View().Dir == homeDir {
		client = client.In(rootHome)
	}
	return client, release, err
}

// anywhere changes a file even where the user may not, as E2B does, if the user could have with sudo.
func anywhere[T any](c *call, client *remote.Client, change func(*remote.Client) (T, error)) (T, error) {
	result, err := change(client)
	if remote.CauseOf(err) == link.CauseDenied && !client.IsRoot() && c.k.CheckRoot(true) == nil {
		return change(client.ForUser())
	}
	return result, err
}
