package e2b

import (
	"cmp"

	"github.com/cellblock/cellblock/gateway/commands"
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
