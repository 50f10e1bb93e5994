package kernels

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/internal/wait"
	"github.com/cellblock/cellblock/kernels/cells"
	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/session"
)

// A Runtime is one version of gVisor, and what needs it. A snapshot restores only
// under the version that took it.
type Runtime struct {
	GVisor       string   `json:"gvisor"`
	Current      bool     `json:"current"`
	Sessions     []string `json:"sessions"`
	Publications []string `json:"publications"`
}

func (m *Manager) currentGVisor() string { return m.cfg.Machines.Setup(machine.Spec{}).Runtime }

func (m *Manager) gVisorOf(snapshot string) string {
	return m.cfg.Snapshots.Get(snapshot).Setup.Runtime // a damaged one needs none
}

// Runtimes lists the versions of gVisor in use, over all tenants, the current one first.
func (m *Manager) Runtimes() []Runtime {
	current := m.currentGVisor()
	byID := map[string]*Runtime{}
	entry := func(id string) *Runtime {
		if byID[id] == nil {
			byID[id] = &Runtime{GVisor: id, Current: id == current, Sessions: []string{}, Publications: []string{}}
		}
		return byID[id]
	}
	for _, k := range m.all() {
		used := map[string]bool{}
		_ = k.step(func() {
			if k.sandbox.machine != nil {
				used[k.sandbox.machine.Setup().Runtime] = true
			}
		})
		for _, snapshot := range k.View().AllSnapshots() {
			used[m.gVisorOf(snapshot)] = true
		}
		for id := range used {
			entry(id).Sessions = append(entry(id).Sessions, k.id)
		}
	}
	for _, record := range m.allPublications() {
		runtime := entry(m.gVisorOf(record.Recovery.Snapshot))
		runtime.Publications = append(runtime.Publications, record.Tenant+"/"+record.Publication.Name)
	}
	runtimes := []Runtime{*entry(current)}
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		if id != current && id != "" {
			runtimes = append(runtimes, *byID[id])
		}
	}
	return runtimes
}

func (m *Manager) allPublications() []session.Record {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Values(m.publications))
}

// Retire removes an old gVisor. Sessions that run or sleep on it get a clean
// kernel, and keep their history and files. Checkpoints and publications taken
// with it are deleted. A session that can't be moved stays as it is.
func (m *Manager) Retire(ctx context.Context, gVisor string) error {
	runtimes := m.Runtimes()
	at := slices.IndexFunc(runtimes, func(r Runtime) bool { return r.GVisor == gVisor })
	switch {
	case at < 0:
		return Refuse(ErrNotFound, "nothing uses a gVisor named %.80q", gVisor)
	case runtimes[at].Current:
		return Refuse(ErrConflict, "%s is the current gVisor", gVisor)
	}
	var failures error
	for _, k := range m.all() {
		if slices.Contains(runtimes[at].Sessions, k.id) {
			if err := k.leaveGVisor(ctx, gVisor); err != nil && !errors.Is(err, errDeleted) {
				failures = errors.Join(failures, fmt.Errorf("session %s: %w", k.id, err))
			}
		}
	}
	for _, record := range m.allPublications() {
		if m.gVisorOf(record.Recovery.Snapshot) == gVisor {
			failures = errors.Join(failures, m.Unpublish(record.Tenant, record.Publication.Name))
		}
	}
	// A template goes only after the snapshots based on it, and one in use only later.
	isOld := func(s machine.Snapshot) bool { return s.Setup.Runtime == gVisor }
	for tries := 0; failures == nil && tries < 100 && slices.ContainsFunc(m.cfg.Snapshots.List(), isOld); tries++ {
		m.collector.collect()
		wait.Sleep(ctx, 100*time.Millisecond)
	}
	if m.cfg.PruneRuntimes != nil {
		m.cfg.PruneRuntimes()
	}
	return failures
}

func (k *Kernel) leaveGVisor(ctx context.Context, gVisor string) error {
	isOld := func(point session.Checkpoint) bool { return k.m.gVisorOf(point.Snapshot) == gVisor }
	wasAsleep := k.View().State == StateHibernated
	var replaced machine.Machine
	err := k.exclusively(ctx, cells.Job{IsUrgent: true, Revives: true}, func(done func(error)) {
		forget := func(err error) {
			if err == nil {
				k.record.Checkpoints = slices.DeleteFunc(slices.Clone(k.record.Checkpoints), isOld)
				k.dropPoints(k.record.Undo.Without(func(p session.UndoPoint) bool { return k.m.gVisorOf(p.Snapshot) == gVisor }))
				if k.record.Recovery != nil && isOld(*k.record.Recovery) {
					k.record.Recovery = nil
				}
				k.commit()
			}
			done(err)
		}
		if (k.sandbox.machine != nil && k.sandbox.machine.Setup().Runtime == gVisor) || (k.record.Asleep != nil && isOld(*k.record.Asleep)) {
			replaced = k.sandbox.machine
			k.moveFiles(forget)
		} else {
			forget(nil)
		}
	})
	if err == nil && replaced != nil {
		k.m.destroy(replaced) // now, as its gVisor is about to be removed
	}
	if err == nil && wasAsleep {
		return k.Hibernate(ctx)
	}
	return err
}

// moveFiles swaps the sandbox for a fresh one with the same files. The present
// one runs on until that has worked.
func (k *Kernel) moveFiles(done func(error)) {
	const text = "The version of gVisor that this session ran on was retired, so its kernel was restarted. Its variables are gone, and its files are kept."
	from, record, old := k.phase, k.record, k.sandbox.machine
	k.boot(func(ctx context.Context) (*booted, error) { return k.m.bootWithFiles(ctx, k.image, record, old) },
		func(got *booted, err error) {
			if err != nil {
				k.become(from)
			} else {
				k.failRequests(ending{name: "KernelRestarted", text: text, fate: FateLost})
				k.record.Notice = text
				k.giveUpRecovery()
				k.loseCommandsToRestart()
				k.record.Run++
				k.install(got)
			}
			done(err)
		})
}

// bootWithFiles gets a fresh sandbox that has the files of the session's old one.
func (m *Manager) bootWithFiles(ctx context.Context, image images.Image, record session.Record, old machine.Machine) (*booted, error) {
	if record.Asleep != nil {
		var err error
		if old, _, err = m.restoreFor(ctx, record, record.Asleep.Snapshot); err != nil {
			return nil, err
		}
		defer m.destroy(old)
	}
	files, err := freeze(ctx, old)
	if err != nil {
		return nil, err
	}
	got, err := m.restartElsewhere(ctx, image, record, files)
	if err != nil {
		files.Thaw(ctx)
	}
	return got, err
}
