// Command cellblock-sentry is gVisor's Sentry with Cellblock's additions. It is
// installed as gvisor-bin/gvisor_sentry, where runsc looks for it.
package main

import (
	"gvisor.dev/gvisor/runsc/cli/sentrycli"
	"gvisor.dev/gvisor/runsc/gvisorbinaries"

	"github.com/cellblock/cellblock/sandbox/sentry/accounts"
	"github.com/cellblock/cellblock/sandbox/sentry/held"
	"github.com/cellblock/cellblock/sandbox/sentry/layers"
	"github.com/cellblock/cellblock/sandbox/sentry/listens"
	"github.com/cellblock/cellblock/sandbox/sentry/locks"
	"github.com/cellblock/cellblock/sandbox/sentry/memory"
	"github.com/cellblock/cellblock/sandbox/sentry/procfiles"
	"github.com/cellblock/cellblock/sandbox/sentry/sockets"
)

func main() {
	accounts.Install()
	held.Install()
	layers.Install()
	listens.Install()
	locks.Install()
	memory.Install()
	procfiles.Install()
	sockets.Install()
	sentrycli.Main(&gvisorbinaries.GvisorSentry)
}
