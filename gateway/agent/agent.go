// Package agent is what the faces for agents share: running code and gathering
// its result, finding it again, describing a session, and running notebooks. It
// is the server's own package, with no promise of stability.
package agent

import (
	"container/list"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/cellblock/cellblock/kernels"
)

// A Service serves every face of one gateway. It is safe for concurrent use.
type Service struct {
	kernels *kernels.Manager
	log     *slog.Logger
	baseURL string
	started time.Time

	// mu guards the rest, and the ledgers. It is never held while a session's lock is taken.
	mu        sync.Mutex
	ledgers   map[*kernels.Kernel]*ledger
	ended     list.List // of *Execution, oldest first
	keptBytes int
	expiry    *time.Timer
}

// New makes a service. baseURL starts the paths that results refer to.
func New(manager *kernels.Manager, log *slog.Logger, baseURL string) *Service {
	return &Service{kernels: manager, log: log, baseURL: baseURL, started: time.Now(), ledgers: map[*kernels.Kernel]*ledger{}}
}

// A refusal is an error of one of the kinds that the package kernels names.
type refusal struct {
	kind error
	text string
}

func (r refusal) Error() string { return r.text }
func (r refusal) Unwrap() error { return r.kind }

func refuse(kind error, format string, args ...any) error {
	return refusal{kind, fmt.Sprintf(format, args...)}
}
