package transfer

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"path"
	"slices"

	"github.com/cellblock/cellblock/internal/blob"
	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/sandbox/snapshot"
)

const (
	templateLayerKey = "templates/v1/layers/"
	// listSuffix, after a snapshot's key, is where the names of its layers are.
	listSuffix   = ".layers"
	maxListBytes = 1 << 20
	// maxKnownLayers have their place in the bucket remembered.
	maxKnownLayers = 1 << 14
)

// remote keeps a session's layers beside its snapshots, so that they go with it. The bucket
// itself copies one that it has for another session, such as a fork's parent.
func (s *Snapshots) remote(key string) snapshot.Remote {
	return snapshot.Remote{Store: s.cfg.Bucket, Key: key, LayerKey: func(l snapshot.Layer) string { return layerKey(key, l) }, Place: s.place}
}

// isEveryones is false of the layer of a tenant's template, which must not outlast the sessions that need it.
func isEveryones(l snapshot.Layer) bool { return l.IsCommon && !l.IsTenants }

// sessionLayers has the size of each layer that is kept beside a snapshot, by name.
func sessionLayers(info snapshot.Info) map[string]int64 {
	sizes := map[string]int64{}
	for _, l := range info.Layers {
		if !isEveryones(l) {
			sizes[machine.LayerPrefix+l.ID] = l.Size
		}
	}
	return sizes
}

func layerKey(snapshotKey string, l snapshot.Layer) string {
	if isEveryones(l) {
		return templateLayerKey + l.ID
	}
	return path.Dir(snapshotKey) + "/" + machine.LayerPrefix + l.ID
}

func (s *Snapshots) place(ctx context.Context, key string, l snapshot.Layer) (bool, error) {
	isThere, err := s.cfg.Bucket.Has(ctx, key)
	if elsewhere, isKnown := s.layerKeys.Get(l.ID); err == nil && !isThere && isKnown && elsewhere != key {
		isThere = s.cfg.Bucket.Copy(ctx, elsewhere, key) == nil // else it is sent
	}
	return isThere, err
}

func (s *Snapshots) noteLayers(info snapshot.Info, key string) {
	for _, l := range info.Layers {
		s.layerKeys.Add(l.ID, layerKey(key, l))
	}
}

// LayersOf implements cluster.Snapshots.
func (s *Snapshots) LayersOf(ctx context.Context, key string) (names []string, err error) {
	list, err := s.cfg.Bucket.Open(ctx, key+listSuffix)
	if errors.Is(err, blob.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer list.Close()
	err = json.NewDecoder(io.LimitReader(list, maxListBytes)).Decode(&names)
	return names, err
}

// Delete implements cluster.Snapshots.
func (s *Snapshots) Delete(ctx context.Context, key string) error {
	return errors.Join(s.cfg.Bucket.Delete(ctx, key), s.cfg.Bucket.Delete(ctx, key+listSuffix))
}

func (s *Snapshots) listLayers(ctx context.Context, info snapshot.Info, key string) error {
	names := slices.Sorted(maps.Keys(sessionLayers(info)))
	if len(names) == 0 {
		return nil
	}
	list, _ := json.Marshal(names) // strings always encode
	return s.cfg.Bucket.Put(ctx, key+listSuffix, bytes.NewReader(list))
}
