package server

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"path"
	"path/filepath"
	"sync"
	"time"

	"github.com/cellblock/cellblock/cmd/cellblock/internal/datadir"
	"github.com/cellblock/cellblock/cmd/cellblock/internal/settings"
	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/internal/blob"
	"github.com/cellblock/cellblock/internal/durable"
	"github.com/cellblock/cellblock/internal/tenants"
	"github.com/cellblock/cellblock/sandbox/egress"
	"github.com/cellblock/cellblock/session"
)

const (
	clusterKeyFile = "cluster-key"
	followTokens   = time.Second
	followImages   = 3 * time.Second
)

// shareSecrets gives the data folder the secrets that all nodes must have in common.
// The first node's become the cluster's.
func shareSecrets(ctx context.Context, s *settings.Settings, bucket *blob.Bucket) error {
	ctx, cancel := context.WithTimeout(ctx, datadir.BucketWait)
	defer cancel()
	if err := cmp.Or(datadir.CheckStoreKind(s.DataDir, datadir.ClusterStore), bucket.CheckSwaps(ctx)); err != nil {
		return err
	}
	files := []string{clusterKeyFile, tenants.KeyFile, session.KeyFile}
	if s.Token == "" {
		files = append(files, "token")
	}
	_, err := egress.OpenAuthority(filepath.Join(s.DataDir, "authority"))
	for _, name := range files {
		_, writeErr := datadir.ReadOrCreate(s.DataDir, name, tenants.NewSecret)
		err = cmp.Or(err, writeErr)
	}
	for _, name := range append(files, path.Join("authority", egress.AuthorityFile)) {
		err = cmp.Or(err, shareFile(ctx, bucket, s.DataDir, name))
	}
	return cmp.Or(err, tenants.Follow(ctx, bucket, s.DataDir))
}

func shareFile(ctx context.Context, bucket *blob.Bucket, dir, name string) error {
	var agreed []byte
	own, err := os.ReadFile(filepath.Join(dir, name))
	if err == nil {
		agreed, err = bucket.Agree(ctx, "cluster/v1/"+name, own)
	}
	if err == nil && !bytes.Equal(agreed, own) {
		err = durable.WriteFile(filepath.Join(dir, name), agreed, 0o600)
	}
	if err != nil {
		return fmt.Errorf("share %s: %w", name, err)
	}
	return nil
}

// A follower keeps a node's tokens and images as the bucket has them.
type follower struct {
	stop  context.CancelFunc
	tasks sync.WaitGroup
}

func followBucket(bucket *blob.Bucket, dataDir string, store *images.Store, log *slog.Logger) *follower {
	ctx, stop := context.WithCancel(context.Background())
	f := &follower{stop: stop}
	repeat := func(what string, every, patience time.Duration, follow func(context.Context) error) {
		f.tasks.Go(func() {
			for ticks, wasFailing := time.Tick(every), false; ; {
				select {
				case <-ticks:
				case <-ctx.Done():
					return
				}
				limited, cancel := context.WithTimeout(ctx, patience)
				err := follow(limited)
				if cancel(); err != nil && !wasFailing && ctx.Err() == nil {
					log.Warn("the bucket's "+what+" can't be read; those read last stay in force", "error", err)
				}
				wasFailing = err != nil
			}
		})
	}
	repeat("tokens", followTokens, datadir.BucketWait, func(ctx context.Context) error { return tenants.Follow(ctx, bucket, dataDir) })
	var version blob.Version
	repeat("images", followImages, time.Hour, func(ctx context.Context) (err error) {
		version, err = store.Follow(ctx, bucket, version)
		return err
	})
	return f
}

func (f *follower) Close() error {
	f.stop()
	f.tasks.Wait()
	return nil
}
