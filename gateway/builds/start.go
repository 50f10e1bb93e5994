package builds

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/images/definition"
	"github.com/cellblock/cellblock/kernels"
)

// An Order says what a build is to be named, and under which profile it runs.
type Order struct {
	// Name may end with a tag.
	Name, Profile string
	Tags          []string
	// Notes begin its log.
	Notes []string
}

// A Plan is what a build is to do. Its name is the Order's.
type Plan struct {
	images.DockerBuild
	// Context is the upload of the steps that name none. It is deleted when the build ends.
	Context string
	Logins  map[string]images.Login
}

func invalid(err error) error {
	if err == nil {
		return nil
	}
	return kernels.Refuse(kernels.ErrInvalid, "%v", err)
}

// Build starts a build, and leaves no trace of one that is refused.
func (s *Service) Build(ctx context.Context, caller web.Caller, order Order, plan Plan) (Build, error) {
	b, err := s.check(caller.Tenant, order)
	if err != nil {
		return Build{}, err
	}
	return s.begin(ctx, caller, b, plan, func(l *ledger) error { return l.add(b) })
}

// Announce lists a build that waits for Start.
func (s *Service) Announce(ctx context.Context, tenant string, order Order) (Build, error) {
	b, err := s.check(tenant, order)
	if err != nil {
		return Build{}, err
	}
	return b, s.edit(ctx, tenant, func(l *ledger) error { return l.add(b) })
}

// Start gives a waiting build its steps.
func (s *Service) Start(ctx context.Context, caller web.Caller, id string, plan Plan) (Build, error) {
	b, err := s.Get(ctx, caller.Tenant, id)
	if err != nil {
		return Build{}, err
	}
	return s.begin(ctx, caller, b, plan, func(*ledger) error { return nil })
}

func (s *Service) check(tenant string, order Order) (Build, error) {
	name, tag := images.SplitTag(order.Name)
	if tag != "" {
		order.Tags = append([]string{tag}, order.Tags...)
	}
	tags, err := images.CleanTags(order.Tags)
	if err = errors.Join(err, definition.Definition{Name: name}.Validate()); err != nil {
		return Build{}, invalid(err)
	}
	profile, _, err := s.kernels.Profile(tenant, order.Profile)
	if err != nil {
		return Build{}, err
	}
	now := time.Now().UTC()
	info := client.BuildInfo{ID: uuid.NewString(), Name: name, Tags: tags, Profile: profile, State: client.BuildWaiting, Created: now}
	return Build{BuildInfo: info, Notes: order.Notes, Seen: now}, cmp.Or(s.kernels.CheckImageName(tenant, name), s.kernels.CheckBuild(tenant, profile))
}

// add makes room by giving up the oldest build that still waits, as a client that fails between two calls leaves one.
func (l *ledger) add(b Build) error {
	if _, err := l.find(b.ID); err == nil {
		return nil // an earlier try was stored after all
	}
	if unfinished := slices.DeleteFunc(slices.Clone(l.Builds), func(b Build) bool { return b.State.HasEnded() }); len(unfinished) >= maxUnfinished {
		at := slices.IndexFunc(l.Builds, func(b Build) bool { return b.State == client.BuildWaiting && time.Since(b.Seen) > silenceLimit })
		if at < 0 {
			return kernels.Refuse(kernels.ErrQuota, "the tenant has %d builds under way, which is the limit; wait for one, or cancel it", maxUnfinished)
		}
		l.Builds[at].State, l.Builds[at].Ended = client.BuildCancelled, time.Now().UTC()
	}
	l.Builds = append(l.Builds, b)
	return nil
}

func (s *Service) begin(ctx context.Context, caller web.Caller, b Build, plan Plan, list func(*ledger) error) (Build, error) {
	plan.Name = b.Name
	_, profile, err := s.kernels.Profile(caller.Tenant, b.Profile)
	if err = cmp.Or(err, invalid(plan.Validate())); err != nil {
		return Build{}, err
	}
	began := time.Now().UTC()
	if err := s.edit(ctx, caller.Tenant, func(l *ledger) error {
		if _, err := l.findUpload(plan.Context); err != nil && plan.Context != "" {
			return err
		}
		if err := list(l); err != nil {
			return err
		}
		stored, err := l.find(b.ID)
		if err != nil {
			return err
		}
		if stored.State != client.BuildWaiting && !stored.Seen.Equal(began) {
			return kernels.Refuse(kernels.ErrConflict, "the build is %s, and can't be started", stored.State)
		}
		stored.State, stored.Node, stored.Seen = client.BuildQueued, s.cfg.Node, began
		b = *stored
		return nil
	}); err != nil {
		return Build{}, err
	}
	j := &job{s: s, caller: caller, build: b, plan: plan, profile: profile, changed: make(chan struct{})}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return Build{}, kernels.Refuse(kernels.ErrBusy, "the gateway is stopping")
	}
	running, cancel := context.WithCancelCause(s.ctx)
	j.cancel, s.jobs[b.ID] = cancel, j
	s.tasks.Go(func() { j.run(running) })
	return b, nil
}
