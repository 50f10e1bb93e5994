package kernels

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/cellblock/cellblock/internal/durable"
	"github.com/cellblock/cellblock/internal/policy"
	"github.com/cellblock/cellblock/session"
)

const straysVersion = 1

// ErrStoreBehind refuses a start on a store that has gone back, where the data
// folder has no copy of the records to refill it from.
var ErrStoreBehind = errors.New("the store is older than the data folder")

// strays are what no record named at a start that could not be sure of the records. They
// may belong to sessions that the store has forgotten, so they are never swept.
type strays struct {
	Version int `json:"version"`
	holdings
}

// holdings are things in the data folder, by id.
type holdings struct {
	Snapshots  []string `json:"snapshots,omitempty"`
	Sandboxes  []string `json:"sandboxes,omitempty"`
	Recordings []string `json:"recordings,omitempty"`
}

func (h holdings) count() int { return len(h.Snapshots) + len(h.Sandboxes) + len(h.Recordings) }

// sift splits h into what other has too, and the rest.
func (h holdings) sift(other holdings) (both, rest holdings) {
	split := func(ids, others []string) (both, rest []string) {
		others = slices.Sorted(slices.Values(others))
		for _, id := range ids {
			if _, found := slices.BinarySearch(others, id); found {
				both = append(both, id)
			} else {
				rest = append(rest, id)
			}
		}
		return both, rest
	}
	both.Snapshots, rest.Snapshots = split(h.Snapshots, other.Snapshots)
	both.Sandboxes, rest.Sandboxes = split(h.Sandboxes, other.Sandboxes)
	both.Recordings, rest.Recordings = split(h.Recordings, other.Recordings)
	return both, rest
}

func holdingsOf(records []session.Record) (h holdings) {
	for _, record := range records {
		h.Snapshots = append(h.Snapshots, record.Snapshots()...)
		if record.Sandbox != "" {
			h.Sandboxes = append(h.Sandboxes, record.Sandbox)
		}
		if record.Recording != "" {
			h.Recordings = append(h.Recordings, record.ID)
		}
	}
	return h
}

// holdingsOnDisk leaves out templates, which hold nothing of any session.
func (m *Manager) holdingsOnDisk() (h holdings, hasEnded map[string]bool, err error) {
	for _, info := range m.cfg.Snapshots.List() {
		if !info.IsTemplate { // a damaged one may be anyone's
			h.Snapshots = append(h.Snapshots, info.ID)
		}
	}
	recordings, _ := os.ReadDir(m.cfg.RecordingsDir) // it exists only once something was recorded
	for _, entry := range recordings {
		h.Recordings = append(h.Recordings, entry.Name())
	}
	machines, err := m.cfg.Machines.List()
	hasEnded = map[string]bool{}
	for _, listed := range machines {
		h.Sandboxes, hasEnded[listed.ID] = append(h.Sandboxes, listed.ID), listed.HasEnded
	}
	return h, hasEnded, err
}

// sweep is given the records of this node and of others at a start. It removes the
// sandboxes and recordings that belong to no session, and leaves snapshots to the collector.
func (m *Manager) sweep(ctx context.Context, own, others []session.Record) error {
	standing, err := m.cfg.Book.Compare(ctx, own)
	if err != nil {
		return err
	}
	onDisk, hasEnded, err := m.holdingsOnDisk()
	if err != nil {
		return err
	}
	listed, err := readStrays(m.straysPath())
	if err != nil {
		return err
	}
	named, foreign := holdingsOf(own), holdingsOf(others)
	for _, record := range own {
		named.Snapshots = append(named.Snapshots, record.Undo.Snapshots()...) // a session does without those that are gone
		if record.Waking != "" {                                              // it may never have been made, so it is not missed
			named.Sandboxes = append(named.Sandboxes, record.Waking)
		}
	}
	_, unnamed := onDisk.sift(named)
	_, missing := holdingsOf(m.cfg.Cluster.Unshared(own)).sift(onDisk)
	var ended []string
	unnamed.Sandboxes = slices.DeleteFunc(unnamed.Sandboxes, func(id string) bool {
		if !hasEnded[id] {
			return false
		}
		ended = append(ended, id) // its memory and files have ended with it
		return true
	})
	ofOthers, unknown := unnamed.sift(foreign)
	underOldName, _ := ofOthers.sift(holdingsOf(m.cfg.Cluster.Unshared(others)))
	isBehind := len(missing.Snapshots)+len(missing.Sandboxes) > 0
	if isBehind && standing == session.Unchecked && unknown.count() > 0 && !m.cfg.IsStoreAccepted {
		return fmt.Errorf("%w: its sessions need snapshots or sandboxes that are gone, and it doesn't know %d that are there", ErrStoreBehind, unknown.count())
	}
	var orphans holdings
	switch {
	case underOldName.count() > 0: // this gateway had another name
		m.strays = unnamed
	case isBehind || standing != session.Confirmed:
		m.strays, orphans = unknown, ofOthers
	default:
		m.strays, orphans = unnamed.sift(listed)
	}
	if err := m.listStrays(listed); err != nil {
		return fmt.Errorf("list what no session is known to need: %w", err)
	}
	inParallel(append(orphans.Sandboxes, ended...), func(id string) {
		if err := m.cfg.Machines.Remove(id); err != nil {
			m.cfg.Log.Error("an orphaned sandbox was not removed", "sandbox", id, "error", err)
		}
	})
	for _, id := range orphans.Recordings {
		_ = os.Remove(m.recordingPath(id)) // else the next start does
	}
	return m.cfg.Book.Own(ctx, own)
}

func (m *Manager) straysPath() string { return filepath.Join(m.cfg.DataDir, "strays.json") }

func readStrays(path string) (holdings, error) {
	var listed strays
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return holdings{}, nil
	} else if err == nil {
		err = json.Unmarshal(data, &listed)
	}
	if err == nil && listed.Version > straysVersion {
		err = fmt.Errorf("it has version %d, which needs a newer Cellblock", listed.Version)
	}
	if err != nil {
		return holdings{}, fmt.Errorf("read %s: %w", path, err)
	}
	return listed.holdings, nil
}

// listStrays writes only a list that has changed, so that a full disk stops no start.
func (m *Manager) listStrays(before holdings) error {
	path := m.straysPath()
	if m.strays.count() == 0 {
		_ = os.Remove(path) // most have none
		return nil
	}
	all := parts{}
	for _, id := range m.strays.Snapshots {
		maps.Copy(all, m.partsHere(id))
	}
	m.cfg.Log.Warn("the data folder holds things that the store knows no session of. They are kept, in case a newer copy of the store turns up; to give them up, remove the list and restart",
		"list", path, "snapshots", len(m.strays.Snapshots), "size", policy.Size(all.bytes()), "sandboxes", len(m.strays.Sandboxes), "recordings", len(m.strays.Recordings))
	if both, added := m.strays.sift(before); added.count() == 0 && both.count() == before.count() {
		return nil
	}
	data, err := json.MarshalIndent(strays{straysVersion, m.strays}, "", "  ")
	if err != nil {
		return err
	}
	return durable.WriteFile(path, data, 0o600)
}
