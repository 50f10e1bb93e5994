package fake

import (
	"context"
	"errors"
	"fmt"

	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/session"
)

// SnapshotBytes is the size of each.
const SnapshotBytes = 1 << 20

var errDestroyed = errors.New("the sandbox ended: it was destroyed")

// Serve gives one run of a gateway the host's machines and snapshots.
func (h *Host) Serve(p *Process) (machine.Provider, machine.Snapshots) {
	return &provider{h, p}, &snapshots{h, p}
}

type provider struct {
	host    *Host
	process *Process
}

func (p *provider) Fresh(ctx context.Context, spec machine.Spec, _ []machine.Folder) (machine.Ready, error) {
	m, err := p.start(ctx, Fresh, "", "", func() (contents, error) {
		fresh := p.empty(spec)
		fresh.kernel = &kernel{session: p.host.world.newID("kernel"), variables: map[string]string{}}
		return fresh, nil
	})
	if err != nil {
		return machine.Ready{}, err
	}
	ready, err := machine.Attach(ctx, m, machine.NewCursor(), machine.AnswerTimeout)
	if err != nil {
		p.undo(m)
		return machine.Ready{}, err
	}
	return ready, nil
}

func (p *provider) Empty(ctx context.Context, spec machine.Spec, _ []machine.Folder) (machine.Machine, error) {
	return p.start(ctx, Empty, "", "", func() (contents, error) { return p.empty(spec), nil })
}

func (p *provider) empty(spec machine.Spec) contents {
	return contents{setup: p.Setup(spec), files: map[string]string{}}
}

func (p *provider) Restore(ctx context.Context, id, newID string, _ []machine.Folder) (machine.Machine, string, error) {
	m, err := p.start(ctx, Restore, id, newID, func() (contents, error) {
		snapshot, err := p.host.snapshot(id)
		if err != nil {
			return contents{}, err
		}
		return snapshot.contents, nil
	})
	return m, "", err
}

func (p *provider) start(ctx context.Context, op Op, subject, newID string, from func() (contents, error)) (m machine.Machine, err error) {
	if err = p.process.Do(ctx, op, subject, func() error {
		first, err := from()
		if err == nil {
			m = p.hold(p.host.start(newID, first))
		}
		return err
	}); err != nil && m != nil {
		p.undo(m)
		return nil, err
	}
	return m, err
}

// undo is the provider's own cleaning up, which only a kill prevents.
func (p *provider) undo(m machine.Machine) {
	if m.Release(); p.process.IsAlive() {
		p.host.destroy(m.ID())
	}
}

func (p *provider) Adopt(id string) (machine.Machine, error) {
	var s *Sandbox
	if err := p.process.Do(context.Background(), Adopt, id, func() error {
		if s = p.host.Sandbox(id); s == nil {
			return fmt.Errorf("there is no sandbox %s", id)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.setPaused(false)
		return nil
	}); err != nil {
		return nil, err
	}
	return p.hold(s), nil
}

func (p *provider) Remove(id string) error {
	return p.process.Do(context.Background(), Destroy, id, func() error { p.host.destroy(id); return nil })
}

func (p *provider) List() (all []machine.Listed, err error) {
	err = p.process.Do(context.Background(), List, "", func() error {
		for _, s := range p.host.Sandboxes() {
			all = append(all, machine.Listed{ID: s.id, HasEnded: !s.IsRunning()})
		}
		return nil
	})
	return all, err
}

func (p *provider) Setup(spec machine.Spec) machine.Setup {
	return machine.Setup{Limits: machine.LimitsOf(spec.Limits), Runtime: "fake"}
}

func (p *provider) CheckLimits(machine.Spec) error { return nil }
func (p *provider) Disk() (free, total int64)      { return 0, 0 }

type snapshots provider

func (s *snapshots) Bytes() int64 { return SnapshotBytes * int64(len(s.host.Snapshots())) }

func (s *snapshots) Disk() (free, total int64) {
	if total = s.host.DiskBytes.Load(); total == 0 {
		return 0, 0
	}
	return total - s.Bytes() - s.host.OtherBytes.Load(), total
}

func (s *snapshots) List() (all []machine.Snapshot) {
	for _, id := range s.host.Snapshots() {
		all = append(all, s.Get(id))
	}
	return all
}

func (s *snapshots) Get(id string) machine.Snapshot {
	snapshot, err := s.host.snapshot(id)
	if err != nil {
		return machine.Snapshot{ID: id, Err: err}
	}
	return snapshot.description
}

func (s *snapshots) Variables(id string) (table []session.Variable, err error) {
	err = s.process.Do(context.Background(), ReadSnapshot, id, func() error {
		snapshot, err := s.host.snapshot(id)
		if err == nil {
			table = append(table, snapshot.variables...)
		}
		return err
	})
	return table, err
}

func (s *snapshots) Remove(id string) error {
	return s.process.Do(context.Background(), RemoveSnapshot, id, func() error { s.host.removeSnapshot(id); return nil })
}
