package builds

import (
	"context"
	"slices"
	"time"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/internal/shelf"
	"github.com/cellblock/cellblock/kernels"
)

const (
	// These are for each tenant.
	maxUnfinished = 20
	maxBuilds     = 50

	// A node renews its builds' Seen each renewInterval, and is taken for gone after silenceLimit.
	renewInterval = 10 * time.Second
	silenceLimit  = 2 * time.Minute
	// waitLimit is how long a build may wait for its steps.
	waitLimit = time.Hour
)

// A Build is what is stored of one.
type Build struct {
	client.BuildInfo
	// Step is the Label of the step that failed.
	Step string `json:"step,omitempty"`
	// Notes begin its log.
	Notes []string `json:"notes,omitempty"`

	Node string    `json:"node,omitempty"`
	Seen time.Time `json:"seen"`
	// IsUnwanted asks its node to cancel it.
	IsUnwanted bool `json:"unwanted,omitempty"`
}

// A ledger is one tenant's builds and uploads, oldest first.
type ledger struct {
	Builds  []Build  `json:"builds"`
	Uploads []upload `json:"uploads"`
}

func keyOf(tenant, name string) string { return "tenants/v1/" + tenant + "/" + name }

func (s *Service) ledger(tenant string) shelf.Document[ledger] {
	return shelf.Document[ledger]{Shelf: s.shelf, Key: keyOf(tenant, "builds"), Version: 1}
}

func (s *Service) storedLog(tenant, id string) shelf.Document[[]client.BuildLine] {
	return shelf.Document[[]client.BuildLine]{Shelf: s.shelf, Key: keyOf(tenant, "logs/"+id), Version: 1}
}

func (l *ledger) find(id string) (*Build, error) {
	if at := slices.IndexFunc(l.Builds, func(b Build) bool { return b.ID == id }); at >= 0 {
		return &l.Builds[at], nil
	}
	return nil, kernels.Refuse(kernels.ErrNotFound, "there is no build with the id %.80q", id)
}

// blobs are the names of all that the ledger keeps on the shelf.
func (l *ledger) blobs() (names []string) {
	for _, b := range l.Builds {
		names = append(names, "logs/"+b.ID)
	}
	for _, u := range l.Uploads {
		names = append(names, "uploads/"+u.Blob)
	}
	return names
}

// settle fails the builds that no node will finish.
func (s *Service) settle(l *ledger) {
	for i := range l.Builds {
		b := &l.Builds[i]
		switch silence := time.Since(b.Seen); {
		case b.State.HasEnded() || s.job(b.ID) != nil:
		case b.State == client.BuildWaiting && silence > waitLimit:
			b.State, b.Ended, b.Error = client.BuildFailed, b.Seen.Add(waitLimit), "the build was never given its steps"
		case b.State != client.BuildWaiting && (silence > silenceLimit || (b.Node == s.cfg.Node && b.Seen.Before(s.opened))):
			b.State, b.Ended, b.Error = client.BuildFailed, b.Seen, errStopped.Error()
		}
	}
}

func (s *Service) read(ctx context.Context, tenant string) (ledger, error) {
	l, err := s.ledger(tenant).Read(ctx)
	s.settle(&l)
	return l, err
}

// edit also drops the oldest builds and expired uploads, and deletes the blobs of all that is dropped.
func (s *Service) edit(ctx context.Context, tenant string, change func(*ledger) error) error {
	var before []string
	after, err := s.ledger(tenant).Edit(ctx, func(l *ledger) error {
		before = append(before, l.blobs()...)
		s.settle(l)
		l.Uploads = slices.DeleteFunc(l.Uploads, upload.hasExpired)
		if err := change(l); err != nil {
			return err
		}
		excess := len(l.Builds) - maxBuilds
		l.Builds = slices.DeleteFunc(l.Builds, func(b Build) bool {
			if excess <= 0 || !b.State.HasEnded() {
				return false
			}
			excess--
			return true
		})
		return nil
	})
	if err != nil {
		return err
	}
	kept := after.blobs()
	for _, name := range slices.Compact(slices.Sorted(slices.Values(before))) {
		if !slices.Contains(kept, name) {
			if err := s.shelf.Delete(context.WithoutCancel(ctx), keyOf(tenant, name)); err != nil {
				s.cfg.Log.Warn("a build's file was not deleted", "key", keyOf(tenant, name), "error", err)
			}
		}
	}
	return nil
}

// List gives a tenant's latest builds, oldest first.
func (s *Service) List(ctx context.Context, tenant string) ([]Build, error) {
	l, err := s.read(ctx, tenant)
	return l.Builds, err
}

// Get finds a build. Another tenant's is as absent as one that never was.
func (s *Service) Get(ctx context.Context, tenant, id string) (Build, error) {
	l, err := s.read(ctx, tenant)
	if err != nil {
		return Build{}, err
	}
	b, err := l.find(id)
	if err != nil {
		return Build{}, err
	}
	return *b, nil
}

// Cancel asks a build to stop, unless it has ended.
func (s *Service) Cancel(ctx context.Context, tenant, id string) error {
	err := s.edit(ctx, tenant, func(l *ledger) error {
		b, err := l.find(id)
		if err == nil && b.State == client.BuildWaiting {
			b.State, b.Ended = client.BuildCancelled, time.Now().UTC()
		} else if err == nil && !b.State.HasEnded() {
			b.IsUnwanted = true
		}
		return err
	})
	if j := s.job(id); err == nil && j != nil {
		j.cancel(errCancelled)
	}
	return err
}
