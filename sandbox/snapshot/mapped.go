package snapshot

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
)

// Mapped holds the layers that one sandbox maps, so that they outlast the snapshots that name
// them. It is safe for concurrent use.
type Mapped struct {
	// IsTenants, set before any Write, goes to the common layers that it writes.
	IsTenants bool

	s *Store

	mu         sync.Mutex
	held       []*layer
	isReleased bool
}

// NewMapped holds none yet.
func (s *Store) NewMapped() *Mapped { return &Mapped{s: s} }

func (m *Mapped) add(held ...*layer) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.isReleased {
		m.s.letGo(held...)
	} else {
		m.held = append(m.held, held...)
	}
}

// Write stores a new layer of this size, and opens it for reading alone. No descriptor that can write it stays open.
func (m *Mapped) Write(ctx context.Context, size int64, from io.Reader, isCommon, isRoutine bool) (id string, f *os.File, err error) {
	if err := m.checkQuota(size, isRoutine); err != nil {
		return "", nil, err
	}
	l, err := m.s.writeLayer(ctx, size, from, Layer{IsCommon: isCommon, IsTenants: isCommon && m.IsTenants})
	if err != nil {
		return "", nil, fmt.Errorf("write a layer: %w", err)
	}
	defer m.add(l)
	f, err = os.Open(m.s.layerPath(l.ID, layerFileName))
	return l.ID, f, err
}

// checkQuota refuses a layer that no snapshot could then name, since the sandbox would keep it on the disk.
func (m *Mapped) checkQuota(size int64, isRoutine bool) error {
	m.mu.Lock()
	m.s.mu.Lock()
	for _, l := range m.held {
		if l.snapshots == 0 {
			size += l.Size
		}
	}
	m.s.mu.Unlock()
	m.mu.Unlock()
	m.s.askForRoom(size, isRoutine)
	m.s.mu.Lock()
	defer m.s.mu.Unlock()
	return m.s.checkQuotaLocked(size)
}

// Open verifies the layers that a restore of a snapshot maps, and opens them for reading alone, by id. The caller closes them.
func (m *Mapped) Open(ctx context.Context, snapshot string) (map[string]*os.File, error) {
	m.s.mu.Lock()
	e, err := m.s.findLocked(snapshot)
	if err != nil {
		m.s.mu.Unlock()
		return nil, err
	}
	held := m.s.holdLocked(e.manifest.Layers)
	m.s.mu.Unlock()
	defer m.add(held...)
	files := map[string]*os.File{}
	for _, l := range held {
		if err = m.s.verifyLayer(ctx, l); err == nil {
			files[l.ID], err = os.Open(m.s.layerPath(l.ID, layerFileName))
		}
		if err != nil {
			for _, f := range files {
				closeRead(f)
			}
			return nil, fmt.Errorf("snapshot %q: %w", snapshot, err)
		}
	}
	return files, nil
}

// Set holds the layers that the sandbox says it has, and no others. It gives those that the store has too.
func (m *Mapped) Set(ids []string) (stored []Layer) {
	var found []storedLayer
	m.s.mu.Lock()
	for _, id := range ids {
		if l := m.s.layers[id]; l != nil {
			found = append(found, l.storedLayer)
		}
	}
	held := m.s.holdLocked(found)
	m.s.mu.Unlock()
	m.letGo(false)
	m.add(held...)
	for _, l := range held {
		if _, err := os.Stat(m.s.layerPath(l.ID, layerFileName)); err == nil {
			stored = append(stored, l.Layer)
		}
	}
	return stored
}

// Flush begins to make the layers durable. The channel is closed when that ends; the next Save reports any failure.
func (m *Mapped) Flush() <-chan struct{} {
	m.mu.Lock()
	defer m.mu.Unlock()
	held, ended := slices.Clone(m.held), make(chan struct{})
	go func() {
		defer close(ended)
		for _, l := range held {
			l.checking.Lock()
			m.s.flushLocked(l)
			l.checking.Unlock()
		}
	}()
	return ended
}

// Release lets go of all, for good.
func (m *Mapped) Release() { m.letGo(true) }

func (m *Mapped) letGo(isLast bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.s.letGo(m.held...)
	m.held, m.isReleased = nil, m.isReleased || isLast
}
