// Package agent is what the faces for agents share: running code and gathering
// its result, finding it again, describing a session, and running notebooks. It
// is the server's own package, with no promise of stability.
package agent

import (
	"container/list"
	"log/slog"
	"sync"
	"time"

	"github.com/cellblock/cellblock/gateway/contexts"
	"github.com/cellblock/cellblock/kernels"
)

// A Service serves every face of one gateway. It is safe for concurrent use.
type Service struct {
	kernels *kernels.Manager
	log     *slog.Logger
	baseURL string

	contexts *contexts.Service

	// mu guards the rest. It is never held while a session's lock is taken.
	mu         sync.Mutex
	executions map[*kernels.Kernel]map[string]*Execution
	ended      list.List // of *Execution, oldest first
	keptBytes  int
	expiry     *time.Timer
}

// New makes a service. baseURL starts the paths that results refer to.
func New(manager *kernels.Manager, log *slog.Logger, baseURL string) *Service {
	return &Service{kernels: manager, log: log, baseURL: baseURL, contexts: contexts.New(manager), executions: map[*kernels.Kernel]map[string]*Execution{}}
}
