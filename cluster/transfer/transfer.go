// Package transfer takes gVisor's snapshots, with all that restoring them needs, to and from
// a cluster's bucket. It is the server's own package, with no promise of stability.
package transfer

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"

	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/internal/blob"
	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/kernels/machine/gvisor"
	"github.com/cellblock/cellblock/sandbox"
	"github.com/cellblock/cellblock/sandbox/snapshot"
)

// The gateway's templates belong to all sessions.
const (
	templateContentKey = "templates/v1/content/"
	templateNameKey    = "templates/v1/names/"
)

// Config is what Snapshots are built from. They close none of it.
type Config struct {
	Bucket *blob.Bucket
	Store  *snapshot.Store
	Images *images.Store
	Host   *sandbox.Host
	Log    *slog.Logger
}

// Snapshots are a node's cluster.Snapshots. They are safe for concurrent use.
type Snapshots struct {
	cfg       Config
	ctx       context.Context // ends at Close
	cancel    context.CancelFunc
	downloads singleflight.Group
	layerKeys *lru.Cache[string, string] // where each was last seen, by id
}

// New makes no request of the bucket.
func New(cfg Config) *Snapshots {
	s := &Snapshots{cfg: cfg}
	s.layerKeys, _ = lru.New[string, string](maxKnownLayers) // the size is positive
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

// Close ends the downloads that their callers have given up on.
func (s *Snapshots) Close() error {
	s.cancel()
	return nil
}

// Upload implements cluster.Snapshots.
func (s *Snapshots) Upload(ctx context.Context, id, key string) (sizes map[string]int64, err error) {
	info, err := s.cfg.Store.Upload(ctx, id, s.remote(key))
	if err == nil && info.Packed && info.Base != "" {
		err = s.uploadTemplate(ctx, info.Base)
	}
	if sizes = sessionLayers(info); err != nil {
		return sizes, err
	}
	s.noteLayers(info, key)
	sizes[id] = info.Bytes
	return sizes, s.listLayers(ctx, info, key)
}

func (s *Snapshots) uploadTemplate(ctx context.Context, id string) error {
	exists, err := s.cfg.Bucket.Has(ctx, templateContentKey+id)
	if err == nil && !exists {
		_, err = s.cfg.Store.Upload(ctx, id, s.remote(templateContentKey+id))
	}
	return err
}

// Download implements cluster.Snapshots.
func (s *Snapshots) Download(ctx context.Context, id, key string) error {
	if err := s.download(ctx, id, key); err != nil {
		return err
	}
	info, _ := s.cfg.Store.Get(id) // its caller holds it
	s.noteLayers(info, key)
	if info.Packed && info.Base != "" {
		if err := s.download(ctx, info.Base, templateContentKey+info.Base); err != nil {
			return err
		}
	}
	image, spec, err := gvisor.Needs(info)
	if err == nil {
		err = s.PullImage(ctx, image)
	}
	if err != nil {
		return err
	}
	return s.cfg.Host.DownloadRuntimes(ctx, s.cfg.Bucket, spec)
}

func (s *Snapshots) download(ctx context.Context, id, key string) error {
	select {
	case result := <-s.downloads.DoChan(id, func() (any, error) {
		if _, found := s.cfg.Store.Get(id); found {
			return nil, nil
		}
		own, cancel := context.WithTimeout(s.ctx, machine.SaveTimeout) // other callers may be waiting too
		defer cancel()
		return nil, s.cfg.Store.Download(own, id, s.remote(key))
	}):
		return gvisor.Classify(result.Err)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// PullImage implements cluster.Snapshots.
func (s *Snapshots) PullImage(ctx context.Context, id string) error {
	_, err := s.cfg.Images.Pull(ctx, s.cfg.Bucket, id)
	return err
}

// AgreeOnTemplate gives every node the same template of a shape, so that a
// session's snapshots stay small wherever it has been. keep holds a snapshot.
func (s *Snapshots) AgreeOnTemplate(ctx context.Context, identity []byte, keep func(id string), build func() (string, error)) (string, error) {
	bucket, name := s.cfg.Bucket, fmt.Sprintf("%s%x", templateNameKey, sha256.Sum256(identity))
	var own string
	agreed, _, err := bucket.Read(ctx, name)
	if err == nil && len(agreed) == 0 {
		if own, err = build(); err != nil {
			return "", err
		}
		if err = s.uploadTemplate(ctx, own); err == nil {
			agreed, err = bucket.Agree(ctx, name, []byte(own))
		}
	}
	if id := string(agreed); err == nil {
		keep(id)
		if err = s.download(ctx, id, templateContentKey+id); err == nil {
			if own != "" && own != id {
				s.deleteTemplate(ctx, own)
			}
			return id, nil
		}
	}
	s.cfg.Log.Warn("this node has a template of its own", "error", err)
	if own == "" {
		return build()
	}
	return own, nil
}

// deleteTemplate is for one that no session has started from. After a failure it only takes room.
func (s *Snapshots) deleteTemplate(ctx context.Context, id string) {
	info, _ := s.cfg.Store.Get(id)
	for _, l := range info.Layers {
		_ = s.cfg.Bucket.Delete(ctx, templateLayerKey+l.ID)
	}
	_ = s.cfg.Bucket.Delete(ctx, templateContentKey+id)
}
