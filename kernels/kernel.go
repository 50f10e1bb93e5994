package kernels

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/internal/audit"
	"github.com/cellblock/cellblock/internal/policy"
	"github.com/cellblock/cellblock/kernels/limits"
	"github.com/cellblock/cellblock/kernels/mailbox"
	"github.com/cellblock/cellblock/session"
)

// A Kernel is one session. Its exported methods are safe for concurrent use.
//
// All of its state is under one lock, which is never held during I/O, so a slow
// checkpoint can't delay an interrupt or a delete. Unexported methods expect the
// lock, unless they take a context or say otherwise. Slow work runs as a task
// and hands its result back through step.
type Kernel struct {
	m         *Manager
	id        string
	tenant    string
	image     images.Image
	residency residency
	tasks     tasks
	network   network
	following sync.Mutex // one search for a notebook at a time

	mu sync.Mutex // guards the rest

	// The kernel.
	phase   phase
	sandbox sandbox
	crashes crashes
	pausing pausing
	meter   limits.Meter

	// What it is asked, and by whom.
	cells   work
	direct  direct
	clients mailbox.Set
	visits  visits

	// What is remembered of it.
	record    session.Record
	journal   journal
	variables variableTable
	widgets   knownWidgets
	undoing   undoing
}

func newKernel(m *Manager, record session.Record, image images.Image) *Kernel {
	k := &Kernel{
		m: m, id: record.ID, tenant: record.Tenant, image: image, record: record, direct: direct{busy: map[string]bool{}},
		journal: journal{recorder: session.NewRecorder(m.recorderLimits()), lacksPasswords: record.HasPasswords},
	}
	k.meter.Seat.Tenant = record.Tenant
	k.tasks.ctx, k.tasks.cancel = context.WithCancelCause(m.ctx)
	return k
}

// A State is where a session is in its life, as users are told.
type State string

// The states of a session.
const (
	StateStarting   State = "starting"
	StateIdle       State = "idle"
	StateBusy       State = "busy"
	StateHibernated State = "hibernated"
	StateDead       State = "dead"
)

// A View is a session at one moment.
type View struct {
	session.Record
	State       State
	Connections int
	Queued      int
	Language    string
	// TracksVariables is false for kernels that can't report their variables.
	TracksVariables bool
	// Tuning is nil unless the kernel has reported it, as Python's do.
	Tuning *images.Tuning
	// Usage is the latest sample, at most a second old, and zero without a sandbox.
	Usage limits.Usage
	// CPU is the time that the session has used in all its life.
	CPU time.Duration
}

// LastSaved is what a crash would return to, or nil: the point of recovery, or an undo point that is later.
func (v View) LastSaved() *session.Checkpoint {
	if recent := v.Undo.Recent; recent != nil {
		return new(recent.On(v.Timeline, v.Run))
	}
	return v.Recovery
}

// ID is the session's id, which is also its Jupyter kernel id.
func (k *Kernel) ID() string { return k.id }

// Err is nil until the session is deleted or moved, or the gateway stops.
func (k *Kernel) Err() error { return context.Cause(k.tasks.ctx) }

// View describes the session without waking it.
func (k *Kernel) View() View {
	k.mu.Lock()
	defer k.mu.Unlock()
	view := View{
		Record: k.record, State: k.state(), Language: k.image.Kernel.Language, TracksVariables: k.image.TracksVariables,
		Queued: k.cells.Len(), Usage: k.meter.Usage, CPU: k.cpuUsed(), Tuning: k.sandbox.tuning,
	}
	view.Connections = len(k.clients.Present())
	return view
}

// Readings gives the session's use between two times, either of which may be zero, without waking it.
func (k *Kernel) Readings(from, to time.Time) []limits.Reading {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.meter.Readings.Between(from, to)
}

func (k *Kernel) state() State {
	switch {
	case k.phase == asleep:
		return StateHibernated
	case k.phase == dead || k.phase == closed:
		return StateDead
	case k.phase == booting || k.phase == unborn:
		return StateStarting
	case k.cells.IsInCell() || len(k.direct.busy) > 0:
		return StateBusy
	}
	return StateIdle
}

// Settings are what can change in a session's record. A nil field stays as it is.
type Settings struct {
	Labels    map[string]string
	KeepAwake *bool
	// Lifetime counts from now; zero is as long as the session's limits allow.
	Lifetime *time.Duration
	Pause    *session.PausePlan
	// Limits and Network can only be narrowed.
	Limits  *session.Limits
	Network *policy.Network
}

// Update changes a session's settings without waking it.
func (k *Kernel) Update(s Settings) error {
	if err := checkLabels(s.Labels); err != nil {
		return err
	}
	if err := k.update(s.applyTo); err != nil || s.Network == nil {
		return err
	}
	k.log(audit.Event{Type: audit.Session, Action: "narrow", Detail: fmt.Sprintf("allow %q", s.Network.Allow)})
	_ = k.network.Narrow(*s.Network) // it fails only if a later change has narrowed it further
	return nil
}

// update takes the lock itself.
func (k *Kernel) update(change func(session.Record) (session.Record, error)) error {
	if err := k.await(context.Background(), func(done func(error)) {
		record, err := change(k.record)
		if err == nil {
			k.record = record
			k.commit()
		}
		done(err)
	}); err != nil {
		return err
	}
	return k.confirm(k.tasks.ctx)
}

func (s Settings) applyTo(record session.Record) (session.Record, error) {
	if s.Labels != nil {
		record.Labels = s.Labels
	}
	if s.KeepAwake != nil {
		record.KeepAwake = *s.KeepAwake
	}
	if err := narrowRunning(&record, *cmp.Or(s.Limits, &session.Limits{}), s.Network); err != nil {
		return record, err
	}
	if s.Pause != nil {
		planPause(&record, *s.Pause)
	}
	if s.Lifetime != nil {
		err := setLifetime(&record, *s.Lifetime)
		if record.IsPaused() {
			stopLifetime(&record, time.Now())
		}
		return record, err
	}
	capExpiry(&record)
	return record, nil
}

func (k *Kernel) touch() { k.record.LastActivity = time.Now().UTC() }
