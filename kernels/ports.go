package kernels

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/cellblock/cellblock/internal/audit"
	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/session"
)

// This file opens, closes and lists a session's ports. They are a setting, like its labels, so
// no rollback changes them. visits.go has the traffic.

// maxOpenPorts keeps a record small, since each change stores all of it.
const maxOpenPorts = 32

var hostPattern = regexp.MustCompile(`^(?:[\w.:\[\]-]|\$\{(?:PORT|HOST)\}){0,255}$`)

// TenantOf finds whose a session on this node is, for a request that has no token.
func (m *Manager) TenantOf(id string) (tenant string, isHere bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if k := m.kernels[id]; k != nil {
		return k.tenant, true
	}
	parked, isHere := m.parked[id]
	return parked.Record.Tenant, isHere
}

// AllowsPublicPorts goes by the session's profile as it is now. It takes the lock itself.
func (k *Kernel) AllowsPublicPorts() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.m.cfg.Profiles[k.record.Profile].PublicPorts
}

// OpenPorts makes private those that the profile no longer lets be public.
func (k *Kernel) OpenPorts() session.OpenPorts {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.openPorts()
}

func (k *Kernel) openPorts() session.OpenPorts {
	if k.m.cfg.Profiles[k.record.Profile].PublicPorts {
		return k.record.Ports
	}
	ports := slices.Clone(k.record.Ports)
	for i := range ports {
		ports[i].Public = false
	}
	return ports
}

// OpenPort gives a port, or all, a URL, without waking the session. One that is open keeps its
// secret, and if anything else changes loses its connections. by names the caller's token.
func (k *Kernel) OpenPort(open session.OpenPort, by string) error {
	if !hostPattern.MatchString(open.Host) {
		return Refuse(ErrInvalid, "a port's host must be like example.com:${PORT}, or ${HOST}, not %.80q", open.Host)
	}
	event := audit.Event{Action: "open", Token: by, Port: open.Port, Detail: "private"}
	if open.Public {
		event.Detail = "public"
	}
	return k.changePorts(event, func(record session.Record) (session.OpenPorts, error) {
		before, wasOpen := record.Ports.Own(open.Port)
		switch open.Salt = before.Salt; {
		case open.Public && !k.m.cfg.Profiles[record.Profile].PublicPorts:
			return nil, Refuse(ErrInvalid, "the profile %q doesn't allow public ports; open it as a private one", record.Profile)
		case !wasOpen && len(record.Ports) >= maxOpenPorts:
			return nil, Refuse(ErrConflict, "the session is at its limit of %d open ports; close one, or open all", maxOpenPorts)
		case !wasOpen:
			open.Salt = newID()
		}
		return record.Ports.With(open), nil
	})
}

// ClosePort ends a port's secret and its connections. With session.AllPorts it closes every port.
func (k *Kernel) ClosePort(port uint16, by string) error {
	return k.changePorts(audit.Event{Action: "close", Token: by, Port: port}, func(record session.Record) (session.OpenPorts, error) {
		_, isOpen := record.Ports.Own(port)
		switch _, areAllOpen := record.Ports.Own(session.AllPorts); {
		case port == session.AllPorts:
			return nil, nil
		case areAllOpen:
			return nil, Refuse(ErrConflict, "all of the session's ports are open, so one can't be closed alone; close them all")
		case !isOpen:
			return nil, Refuse(ErrNotFound, "port %d of the session is not open", port)
		}
		return record.Ports.Without(port), nil
	})
}

// changePorts takes the lock itself. It returns once a crash would not undo the change.
func (k *Kernel) changePorts(event audit.Event, change func(session.Record) (session.OpenPorts, error)) error {
	err := k.await(context.Background(), func(done func(error)) {
		ports, err := change(k.record)
		if err == nil && !slices.Equal(ports, k.record.Ports) {
			k.record.Ports, event.Type = ports, audit.Port
			k.commit()
			k.log(event)
			k.endStaleVisits()
		}
		done(err)
	})
	if err != nil {
		return err
	}
	return k.confirm(k.tasks.ctx)
}

// Listeners gives the ports of the session's servers. Asking doesn't count as use. Without
// mayWake, they are unknown unless the session is running.
func (k *Kernel) Listeners(ctx context.Context, mayWake bool) (ports []uint16, areKnown bool, err error) {
	var box machine.Machine
	var isDead bool
	if err := k.step(func() {
		if isDead = k.phase == dead; k.isRunning() {
			box = k.sandbox.machine
		}
	}); err != nil || isDead || (box == nil && !mayWake) {
		return nil, isDead, err
	}
	if box == nil {
		var release func()
		if box, release, err = k.Sandbox(ctx); err != nil {
			return nil, false, err
		}
		defer release()
	}
	err = machine.WhileAlive(ctx, box, machine.AnswerTimeout, func(ctx context.Context) (err error) {
		ports, err = box.Link().Listeners(ctx)
		return err
	})
	return ports, err == nil, explainPortFailure(err)
}

func (k *Kernel) isRunning() bool { return k.phase == live && k.sandbox.death == nil }

func explainPortFailure(err error) error {
	switch {
	case err == nil || errors.Is(err, link.ErrNoListener) || errors.Is(err, context.Canceled):
		return err
	case errors.Is(err, link.ErrUnknownOp):
		return Refuse(ErrConflict, "this session began under an older Cellblock, which has no ports; make a new session")
	}
	return Refuse(ErrBusy, "the session's ports can't be reached just now: %.300v", err)
}

// printListening gives a cell the link to a server that its code has started. Notebooks
// and the history keep the text, so it has no secret.
func (k *Kernel) printListening(began link.Listening) {
	if k.m.cfg.PortURL == nil || began.Port == 0 {
		return
	}
	text := fmt.Sprintf("A server is listening on port %d, at %s", began.Port, k.m.cfg.PortURL(k.id, began.Port))
	if open, _ := k.openPorts().Find(began.Port); !open.Public {
		text += fmt.Sprintf(" (private). To get in, use the console's Ports tab, or `cellblock port %.8s %d`.", k.id, began.Port)
	}
	// A notebook still shows what comes for a cell that has ended. Other callers hear with their next.
	if k.cells.IsRunning() || len(k.clients.Present()) == 0 {
		k.printOnce(text)
	} else if k.meter.AdmitNotice(text) {
		k.printNotice(began.Cell, text)
	}
}
