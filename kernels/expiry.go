package kernels

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cellblock/cellblock/internal/policy"
	"github.com/cellblock/cellblock/session"
)

// maxExpiryNotes bounds the notebooks that a node has yet to tell.
const maxExpiryNotes = 10_000

// An expiry is why a session's time is up.
type expiry struct {
	name string
	most policy.Seconds
}

func (e expiry) String() string {
	return fmt.Sprintf("its limit on %s, %v", strings.ReplaceAll(e.name, "_", " "), e.most)
}

func (k *Kernel) expiry(now time.Time) (expiry, bool) {
	record := &k.record
	unused := now.Sub(record.LastActivity)
	switch retention := k.m.cfg.Retention; {
	case !record.Expires.IsZero() && now.After(record.Expires) && (k.pausing.calls == 0 || isPastLimit(record, now)):
		return expiry{"lifetime", policy.Seconds(record.Expires.Sub(record.StartOfLife()).Round(time.Second).Seconds())}, true
	case record.Limits.IdleSeconds > 0 && (!k.cells.IsInCell() || record.IsPaused()) && k.meter.Holds == 0 && unused > record.Limits.IdleSeconds.Duration():
		return expiry{"idle_time", record.Limits.IdleSeconds}, true
	case (k.phase == asleep || k.phase == dead) && retention > 0 && min(unused, restedFor(record, now)) > retention:
		return expiry{"retention", policy.Seconds(retention.Seconds())}, true
	}
	return expiry{}, false
}

// restedFor is zero for a session that would be awake, had the gateway not stopped.
func restedFor(record *session.Record, now time.Time) time.Duration {
	if record.Rest.Since.IsZero() || (record.KeepAwake && record.Rest.IsForStop) {
		return 0
	}
	return now.Sub(record.Rest.Since)
}

// noteRest is part of each commit.
func (k *Kernel) noteRest() {
	if k.record.Asleep == nil && k.record.Dead == "" {
		k.record.Rest = session.Rest{}
	} else if k.record.Rest.Since.IsZero() {
		k.record.Rest = session.Rest{Since: time.Now().UTC(), IsForStop: k.residency.isLeaving()}
	}
}

// expire deletes a session whose time is up, and remembers why.
func (k *Kernel) expire(why expiry) {
	m, reason := k.m, Refuse(ErrNotFound, "the session was ended by %v", why)
	k.logLimit(why.name, why.most)
	var paths []string
	notebooks := k.View().Notebooks
	m.mu.Lock()
	m.ended = append(m.ended[max(0, len(m.ended)+1-maxEndedSessions):], endedSession{k.tenant, k.id, reason})
	for _, notebook := range notebooks {
		note := m.newRecord(k.tenant)
		note.Expiry = &session.Expiry{Workspace: notebook.Workspace, Path: notebook.Path, Cause: why.String()}
		m.cfg.Book.Append(session.Change{Record: note})
		m.expiries, paths = append(m.expiries, note), append(paths, notebook.Path)
	}
	m.dropOldExpiriesLocked()
	m.mu.Unlock()
	m.cfg.Log.Info("a session has expired, and is deleted", "session", k.id, "tenant", k.tenant, "limit", why.name, "value", why.most, "notebooks", paths)
	if err := k.end(reason); err != nil && !errors.Is(err, ErrNotFound) {
		m.cfg.Log.Error("an expired session was not fully removed", "session", k.id, "error", err)
	}
}

func (m *Manager) dropOldExpiriesLocked() {
	if len(m.expiries) <= maxExpiryNotes {
		return
	}
	slices.SortFunc(m.expiries, func(a, b session.Record) int { return a.Created.Compare(b.Created) })
	for ; len(m.expiries) > maxExpiryNotes; m.expiries = m.expiries[1:] {
		m.cfg.Book.Append(session.Change{Record: m.expiries[0], Delete: true})
	}
}

// printExpiry tells the notebooks that have just got this session, once, that their last
// one has expired. It takes the lock itself.
func (k *Kernel) printExpiry(notebooks ...session.Notebook) {
	for _, notebook := range notebooks {
		for _, note := range k.m.cfg.Cluster.Expiries(k.tenant, notebook, k.m.ownExpiries(k.tenant, notebook)) {
			_ = k.step(func() { // else its next session is told
				k.printOnce(fmt.Sprintf("The last kernel of %s was deleted on %s by %s. Its variables, checkpoints and private files are gone.",
					cmp.Or(notebook.Path, "this notebook"), note.Created.Format("2006-01-02 15:04 UTC"), note.Expiry.Cause))
				k.commit()
				k.afterStep(func() { k.m.cfg.Book.Append(session.Change{Record: note, Delete: true}) })
			})
			k.m.mu.Lock()
			k.m.expiries = slices.DeleteFunc(k.m.expiries, func(r session.Record) bool { return r.ID == note.ID && k.tasks.ctx.Err() == nil })
			k.m.mu.Unlock()
		}
	}
}

func (m *Manager) ownExpiries(tenant string, notebook session.Notebook) (notes []session.Record) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for i := range m.expiries {
		if note := &m.expiries[i]; note.Tenant == tenant && note.Expiry.Workspace == notebook.Workspace && note.Expiry.Path == notebook.Path {
			notes = append(notes, *note)
		}
	}
	return notes
}
