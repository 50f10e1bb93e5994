package builds

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/images/dockerfile"
	"github.com/cellblock/cellblock/internal/audit"
	"github.com/cellblock/cellblock/internal/policy"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/session"
)

const (
	// reportInterval is how soon other nodes see a build's lines, and it sees their cancel.
	reportInterval = time.Second
	maxErrorBytes  = 8 << 10
)

// StartStep is the Step of a build whose image could not start.
const StartStep = "start"

var (
	errCancelled = errors.New("the build was cancelled")
	errNoStart   = errors.New("a session of the image did not start")
)

// A job is a build on this node.
type job struct {
	s       *Service
	caller  web.Caller
	build   Build
	plan    Plan
	profile kernels.Profile
	cancel  context.CancelCauseFunc
	// usedCPU is by the steps that have ended.
	usedCPU time.Duration

	mu    sync.Mutex // guards the rest
	lines []client.BuildLine
	// These count what steps printed, and what else the log has.
	outputBytes, otherBytes int
	changed                 chan struct{}
}

func (s *Service) job(id string) *job {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.jobs[id]
}

func (j *job) run(ctx context.Context) {
	s := j.s
	defer j.caller.OnEnd(func(why error) { j.cancel(why) })()
	var reporting sync.WaitGroup
	reporting.Go(func() { j.report(ctx) })
	for _, note := range j.build.Notes {
		j.say(note)
	}
	id, err := j.buildInTurn(ctx)
	if _, isPlaced := errors.AsType[*dockerfile.Error](err); err != nil && !isPlaced && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	j.cancel(nil)
	reporting.Wait()
	j.end(id, err)
	s.mu.Lock()
	delete(s.jobs, j.build.ID)
	s.mu.Unlock()
	j.mu.Lock()
	j.wakeLocked()
	j.mu.Unlock()
	s.sweepSoon()
}

func (j *job) update(ctx context.Context, change func(*ledger, *Build)) error {
	return j.s.edit(ctx, j.caller.Tenant, func(l *ledger) error {
		b, err := l.find(j.build.ID)
		if err == nil {
			change(l, b)
		}
		return err
	})
}

// report stores the log as it grows, and shows that the build is alive.
func (j *job) report(ctx context.Context) {
	interval := reportInterval
	if j.s.cfg.Bucket == nil {
		interval = renewInterval // only a crash makes anyone read it
	}
	for ticks, stored := time.Tick(interval), 0; ; {
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
		// Both are tried again at the next tick. Neither is cut short, or it could land after the last write.
		whole := context.WithoutCancel(ctx)
		if lines, _ := j.linesAfter(0); len(lines) > stored && j.s.storedLog(j.caller.Tenant, j.build.ID).Write(whole, lines) == nil {
			stored = len(lines)
		}
		_ = j.update(whole, func(_ *ledger, b *Build) {
			if b.State.HasEnded() { // another node has given it up
				j.cancel(errStopped)
			} else if b.IsUnwanted {
				j.cancel(errCancelled)
			} else if time.Since(b.Seen) >= renewInterval {
				b.Seen = time.Now().UTC()
			}
		})
	}
}

func (j *job) buildInTurn(ctx context.Context) (imageID string, err error) {
	s, tenant := j.s, j.caller.Tenant
	own := s.turnsOf(tenant).building
	if len(own) > 0 || len(s.slots) == cap(s.slots) {
		j.say("Waiting for other builds")
	}
	for _, tokens := range []chan struct{}{own, s.slots} {
		leave, err := await(ctx, tokens)
		if err != nil {
			return "", err
		}
		defer leave()
	}
	if err := s.kernels.CheckBuild(tenant, j.build.Profile); err != nil {
		return "", err
	}
	if err := j.update(ctx, func(_ *ledger, b *Build) {
		if b.State == client.BuildQueued {
			b.State = client.BuildRunning
		}
	}); err != nil {
		return "", err
	}
	for key, limit := range map[string]policy.Seconds{"build_time": j.profile.BuildSeconds, "lifetime": j.profile.LifetimeSeconds} {
		if limit > 0 {
			defer time.AfterFunc(limit.Duration(), func() { j.cancel(overLimit(key, limit)) }).Stop()
		}
	}
	confinement, closeNetwork, err := j.confine()
	if err != nil {
		return "", err
	}
	defer closeNetwork()
	j.plan.OpenContext = func(ctx context.Context, name string) (io.ReadCloser, error) {
		return s.openUpload(ctx, tenant, cmp.Or(name, j.plan.Context))
	}
	err = s.Images.Build(ctx, tenant, j.plan.DockerBuild, confinement, func(image images.Image) error {
		if err := cmp.Or(j.checkRoom(ctx, image), s.kernels.CheckImageName(tenant, image.Name)); err != nil {
			return err
		}
		if err := cmp.Or(j.try(ctx, image), context.Cause(ctx)); err != nil {
			return err
		}
		imageID = image.ID
		// Once it may have its name, the build must not count as cancelled.
		return s.Images.Name(context.WithoutCancel(ctx), image, j.build.ID, j.build.Tags)
	})
	return imageID, err
}

func overLimit(key string, limit any) error {
	return fmt.Errorf("the build is over the profile's %s of %v", key, limit)
}

// checkRoom refuses an image that would put the tenant over its storage quota, less what it replaces.
func (j *job) checkRoom(ctx context.Context, image images.Image) error {
	most := j.s.kernels.Quota(j.caller.Tenant).StorageBytes
	if most == 0 {
		return nil
	}
	entries, err := j.s.Images.Entries(ctx, j.caller.Tenant)
	if err != nil || slices.ContainsFunc(entries, func(e images.Entry) bool { return e.ID == image.ID }) {
		return err
	}
	freed := map[string]int64{}
	for _, e := range entries {
		freed[e.ID] = e.Bytes
	}
	for _, e := range entries {
		if e.Name != image.Name || !slices.Contains(j.build.Tags, e.Tag) {
			delete(freed, e.ID)
		}
	}
	used := j.s.kernels.StorageBytes(j.caller.Tenant)
	for _, bytes := range freed {
		used -= bytes
	}
	if size, _ := statOf(image); used+size > most {
		return fmt.Errorf("the tenant's storage quota is %v, it has used %d MiB, and the image takes %d MiB", policy.Size(most), used>>20, size>>20)
	}
	return nil
}

// try starts a session of an image that has a start command or a check, so that one which never gets ready
// fails its build and replaces nothing.
func (j *job) try(ctx context.Context, image images.Image) error {
	if image.Start+image.Ready == "" {
		return nil
	}
	j.say("Starting a session, to see that it gets ready")
	k, err := j.s.kernels.Create(ctx, kernels.Options{
		Tenant: j.caller.Tenant, By: j.caller.TokenName, Profile: j.build.Profile, Repeat: &session.Record{Image: image.ID},
		IsTemporary: true, SudoIfAllowed: true,
	})
	switch {
	case errors.Is(err, kernels.ErrQuota) || errors.Is(err, kernels.ErrBusy):
		j.say("There is no room for that now, so the image is untried: " + err.Error())
		return nil
	case err != nil:
		return fmt.Errorf("%w: %w", errNoStart, err)
	}
	return k.Delete()
}

func (j *job) end(imageID string, failure error) {
	s, tenant := j.s, j.caller.Tenant
	b := j.build
	b.State, b.Image, b.Ended = client.BuildSucceeded, imageID, time.Now().UTC()
	if failure != nil {
		b.State, b.Image = client.BuildFailed, ""
		// The host's paths are none of a tenant's business.
		b.Error = machine.Truncate(strings.ReplaceAll(failure.Error(), s.dataDir, "DATA"), maxErrorBytes)
		if step, isPlaced := errors.AsType[*dockerfile.Error](failure); isPlaced {
			b.Line, b.Step = step.Step.Line, step.Step.Label
		} else if errors.Is(failure, errNoStart) {
			b.Step = StartStep
		}
		if errors.Is(failure, errCancelled) {
			b.State = client.BuildCancelled
		}
	} else {
		j.say(fmt.Sprintf("Image %s is ready (%.12s)", b.Name, imageID))
	}
	ctx := context.WithoutCancel(s.ctx)
	lines, _ := j.linesAfter(0)
	// The log goes first, so that whoever sees the end finds all of it.
	if err := errors.Join(s.storedLog(tenant, b.ID).Write(ctx, lines), j.update(ctx, func(l *ledger, stored *Build) {
		*stored = b
		l.Uploads = slices.DeleteFunc(l.Uploads, func(u upload) bool { return u.ID == j.plan.Context })
	})); err != nil {
		s.cfg.Log.Error("a build's end was not stored", "build", b.ID, "error", err)
	}
	summary := b.Error
	if b.Line > 0 || b.Step != "" { // its error quotes the step and its output, and so perhaps secrets
		summary = "at " + cmp.Or(b.Step, fmt.Sprint("line ", b.Line))
	}
	s.kernels.Audit().Record(audit.Event{
		Type: audit.Image, Tenant: tenant, Token: j.caller.TokenName, Action: "build", Name: b.Name, Outcome: string(b.State),
		Duration: b.Ended.Sub(b.Created), CPU: j.usedCPU, Detail: fmt.Sprintf("build %s, profile %s: %s", b.ID, b.Profile, cmp.Or(b.Image, summary)),
	})
}
