// Package builds runs tenants' builds of images, for every face. What is known of a build is on a shelf, so
// any node of a cluster can answer for it, and only its steps stay on the node that was asked to start it.
// It is the server's own package, with no promise of stability.
package builds

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/internal/blob"
	"github.com/cellblock/cellblock/internal/shelf"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/sandbox"
	"github.com/cellblock/cellblock/sandbox/egress"
)

const (
	sweepInterval = 5 * time.Minute
	// uploadsAtOnce is for each tenant on a node.
	uploadsAtOnce = 4
)

var errStopped = errors.New("the gateway stopped during the build; build again, and the steps that were done are kept")

// Config is what a Service is built from.
type Config struct {
	DataDir string
	// Bucket is nil outside a cluster.
	Bucket    *blob.Bucket
	Images    *images.Store
	Host      *sandbox.Host
	Node      string
	Upstream  egress.Upstream
	Authority *egress.Authority
	Log       *slog.Logger
}

// A Service is the builds of one node. It is safe for concurrent use.
type Service struct {
	// Images are what the builds have made.
	Images *images.Owned

	cfg     Config
	dataDir string // absolute
	opened  time.Time
	shelf   *shelf.Shelf
	kernels *kernels.Manager
	ctx     context.Context
	stop    context.CancelCauseFunc
	tasks   sync.WaitGroup
	// slots has a token for each build that runs.
	slots     chan struct{}
	wantSweep chan struct{}

	mu      sync.Mutex
	jobs    map[string]*job
	tenants map[string]*turns
}

// turns keep one tenant from taking all of a node.
type turns struct{ building, uploading chan struct{} }

// Open removes what the builds of an earlier gateway left. Call it before the sessions' manager is opened,
// which would take their sandboxes for lost sessions'.
func Open(ctx context.Context, cfg Config) (*Service, error) {
	documents, err := shelf.Open(filepath.Join(cfg.DataDir, "builds"), cfg.Bucket)
	if err != nil {
		return nil, err
	}
	dataDir, dirErr := filepath.Abs(cfg.DataDir)
	ids, err := cfg.Host.List()
	if err = errors.Join(err, dirErr); err != nil {
		return nil, err
	}
	for _, id := range ids {
		if strings.HasPrefix(id, sandboxPrefix) {
			if err := cfg.Host.Remove(id); err != nil {
				cfg.Log.Error("a build's sandbox was not removed", "sandbox", id, "error", err)
			}
		}
	}
	s := &Service{
		Images: images.NewOwned(ctx, cfg.Images, documents), cfg: cfg, dataDir: dataDir, opened: time.Now(), shelf: documents,
		slots: make(chan struct{}, max(2, runtime.NumCPU()/4)), wantSweep: make(chan struct{}, 1),
		jobs: map[string]*job{}, tenants: map[string]*turns{},
	}
	s.ctx, s.stop = context.WithCancelCause(context.WithoutCancel(ctx))
	return s, nil
}

// Begin must come before any build.
func (s *Service) Begin(manager *kernels.Manager) {
	s.kernels = manager
	s.tasks.Go(func() {
		for ticks := time.Tick(sweepInterval); ; {
			select {
			case <-ticks:
			case <-s.wantSweep:
			case <-s.ctx.Done():
				return
			}
			s.sweep()
		}
	})
}

// Close fails the builds that are under way, and waits for their end. It can be repeated.
func (s *Service) Close() error {
	s.mu.Lock() // so that no build begins after it
	s.stop(errStopped)
	s.mu.Unlock()
	s.tasks.Wait()
	return nil
}

func (s *Service) sweepSoon() {
	select {
	case s.wantSweep <- struct{}{}:
	default:
	}
}

func (s *Service) sweep() {
	err := s.Images.Sweep(s.ctx, s.cfg.DataDir, func(tenant string) (map[string]bool, error) {
		return s.kernels.ImagesInUse(s.ctx, tenant, s.cfg.Bucket != nil)
	})
	s.mu.Lock()
	var tenants []string
	for tenant := range s.tenants {
		tenants = append(tenants, tenant)
	}
	s.mu.Unlock()
	for _, tenant := range tenants {
		err = errors.Join(err, s.edit(s.ctx, tenant, func(*ledger) error { return nil })) // which drops what has expired
	}
	if err != nil && s.ctx.Err() == nil {
		s.cfg.Log.Warn("tenants' unused images and uploads are kept for now", "error", err)
	}
}

func (s *Service) turnsOf(tenant string) *turns {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tenants[tenant] == nil {
		s.tenants[tenant] = &turns{make(chan struct{}, 1), make(chan struct{}, uploadsAtOnce)}
	}
	return s.tenants[tenant]
}

// await takes a token, and gives the function that returns it.
func await(ctx context.Context, tokens chan struct{}) (leave func(), err error) {
	select {
	case tokens <- struct{}{}:
		return func() { <-tokens }, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}
