package gvisor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/sandbox"
	"github.com/cellblock/cellblock/sandbox/snapshot"
	"github.com/cellblock/cellblock/session"
)

const snapshotMetaVersion = 1

// snapshotMeta is stored with each snapshot. The attachment beside it is the
// variable table, as a JSON array.
type snapshotMeta struct {
	Version int          `json:"version"`
	Image   string       `json:"image"`
	Sandbox sandbox.Spec `json:"sandbox"`
	Shape   shape        `json:"shape"`
	// IsTemplate marks a snapshot that holds nothing of any session.
	IsTemplate bool `json:"is_template,omitempty"`
	// LayerBytes is as in machine.Usage.
	LayerBytes int64 `json:"layer_bytes,omitempty"`
	// These answer a client while the session sleeps.
	KernelInfo    json.RawMessage `json:"kernel_info,omitempty"`
	KernelSession string          `json:"kernel_session,omitempty"`
}

func readMeta(info snapshot.Info) (meta snapshotMeta, err error) {
	if json.Unmarshal(info.Meta, &meta) != nil {
		return meta, fmt.Errorf("the snapshot %s is damaged", info.ID)
	}
	if meta.Version > snapshotMetaVersion {
		return meta, fmt.Errorf("the snapshot %s was saved by a newer Cellblock (version %d of its description)", info.ID, meta.Version)
	}
	return meta, nil
}

// metaOf is readMeta with a memory, since each collection looks at every snapshot. What an id
// stands for never changes.
func (p *Provider) metaOf(info snapshot.Info) (snapshotMeta, error) {
	if known, found := p.metas.Load(info.ID); found {
		return known.(snapshotMeta), nil
	}
	meta, err := readMeta(info)
	if err == nil {
		p.metas.Store(info.ID, meta)
	}
	return meta, err
}

// Needs names the image that a snapshot restores on, and the spec that names its runtimes.
func Needs(info snapshot.Info) (imageID string, spec sandbox.Spec, err error) {
	meta, err := readMeta(info)
	return meta.Image, meta.Sandbox, err
}

func (p *Provider) read(id string) (snapshot.Info, snapshotMeta, error) {
	info, found := p.cfg.Store.Get(id)
	if !found {
		return info, snapshotMeta{}, fmt.Errorf("the snapshot %s is missing", id)
	}
	meta, err := p.metaOf(info)
	return info, meta, err
}

func (b *box) writeSnapshot(ctx context.Context, from machine.Draft, template string, meta snapshotMeta) error {
	unlock, err := b.lockFolding(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	how := sessionFold
	if meta.IsTemplate {
		how = templateFold
	} else if from.IsRoutine {
		how = routineFold
	}
	if err = b.foldAll(ctx, how); err == nil && from.IsRoutine {
		err = b.p.checkRoutineRoom(b.layers.unfoldedBytes)
	}
	if err != nil {
		return Classify(err)
	}
	draft := snapshot.Draft{ID: from.ID, Template: template, Family: from.Session, PacksFirst: from.IsRoutine, IsRoutine: from.IsRoutine}
	for _, l := range b.layers.stored {
		draft.Layers = append(draft.Layers, l.ID)
	}
	meta.Version, meta.LayerBytes = snapshotMetaVersion, b.tally.Load().bytes
	var metaErr, tableErr error
	draft.Meta, metaErr = json.Marshal(meta)
	draft.Attachment, tableErr = json.Marshal(from.Variables)
	if err := errors.Join(metaErr, tableErr); err != nil {
		return err
	}
	_, err = b.p.cfg.Store.Save(ctx, draft, func(dir string) error {
		err := b.Checkpoint(ctx, dir)
		if unlock(); err == nil && from.OnTaken != nil {
			from.OnTaken()
		}
		return err
	})
	return Classify(err)
}

// Classify makes an error of the store or of a sandbox match package machine's too. Its text stays.
func Classify(err error) error {
	for _, pair := range [][2]error{
		{snapshot.ErrDamaged, machine.ErrDamaged}, {snapshot.ErrDiskFull, machine.ErrDiskFull},
		{snapshot.ErrQuota, machine.ErrQuota}, {sandbox.ErrStaleFile, machine.ErrStaleFile},
	} {
		if errors.Is(err, pair[0]) {
			return classified{err, pair[1]}
		}
	}
	return err
}

type classified struct {
	error
	kind error
}

func (c classified) Unwrap() []error { return []error{c.error, c.kind} }

// Snapshots are those of the provider's sandboxes, and its templates.
func (p *Provider) Snapshots() machine.Snapshots { return snapshots{p} }

type snapshots struct{ p *Provider }

func (s snapshots) List() (all []machine.Snapshot) {
	for _, info := range s.p.cfg.Store.List() {
		meta, err := s.p.metaOf(info)
		all = append(all, describe(info, meta, err))
	}
	return all
}

func (s snapshots) Get(id string) machine.Snapshot {
	info, meta, err := s.p.read(id)
	info.ID = id
	return describe(info, meta, err)
}

func describe(info snapshot.Info, meta snapshotMeta, err error) machine.Snapshot {
	return machine.Snapshot{
		ID: info.ID, Bytes: info.Bytes, Layers: ownLayers(info), Err: err, Setup: setupOf(meta.Sandbox),
		IsTemplate: meta.IsTemplate, KernelInfo: meta.KernelInfo, KernelSession: meta.KernelSession,
	}
}

// ownLayers is as machine.Snapshot's Layers.
func ownLayers(info snapshot.Info) map[string]int64 {
	sizes := map[string]int64{}
	for _, l := range info.Layers {
		if !l.IsCommon {
			sizes[machine.LayerPrefix+l.ID] = l.Size
		}
	}
	return sizes
}

func (s snapshots) Variables(id string) (table []session.Variable, err error) {
	raw, err := s.p.cfg.Store.Attachment(id)
	if err == nil {
		err = json.Unmarshal(raw, &table)
	}
	return table, Classify(err)
}

func (s snapshots) Remove(id string) error    { return s.p.templates.removeUnlessUsed(id) }
func (s snapshots) Disk() (free, total int64) { return s.p.cfg.Store.Disk() }
func (s snapshots) Bytes() int64              { return s.p.cfg.Store.Usage() }
