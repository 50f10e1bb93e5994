package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/internal/blob"
	"github.com/cellblock/cellblock/internal/tenants"
	"github.com/cellblock/cellblock/sandbox/egress"
)

const (
	clusterKind    = "cluster"
	clusterKeyFile = "cluster-key"
	minLease       = time.Second
	followTokens   = time.Second
	followImages   = 3 * time.Second
	bucketWait     = 30 * time.Second
)

func (s *settings) inCluster() bool { return s.ClusterListen != "" }

func (s *settings) checkCluster() error {
	_, _, listenErr := net.SplitHostPort(s.ClusterListen)
	host, _, advertiseErr := net.SplitHostPort(cmp.Or(s.ClusterAdvertise, s.ClusterListen))
	address, _ := netip.ParseAddr(host) // it may be a name
	switch {
	case !s.inCluster() && (s.S3 != "" || s.ClusterAdvertise != "" || s.OnStop == "drain"):
		return errors.New("s3, cluster-advertise and on-stop=drain are for a cluster; give cluster-listen too")
	case !s.inCluster():
		return nil
	case s.Redis == "" || s.S3 == "" || s.NoToken:
		return errors.New("a cluster needs redis, s3 and a token")
	case listenErr != nil || advertiseErr != nil:
		return errors.New("cluster-listen and cluster-advertise must be HOST:PORT, such as 10.0.0.5:8891")
	case host == "" || address.IsUnspecified():
		return errors.New("other nodes can't dial this one: give cluster-advertise an address that they reach it at")
	case s.Lease.Duration() < minLease:
		return fmt.Errorf("lease must be at least %v", minLease)
	}
	return nil
}

// openBucket gives nil without --s3. It keeps a node's data folder from being
// changed by itself, since the bucket's tokens and images would replace its own.
func (s *settings) openBucket(ctx context.Context) (*blob.Bucket, error) {
	if s.S3 != "" {
		ctx, cancel := context.WithTimeout(ctx, bucketWait)
		defer cancel()
		return blob.OpenBucket(ctx, s.S3)
	}
	if kind, _ := os.ReadFile(filepath.Join(s.DataDir, storeKindFile)); strings.TrimSpace(string(kind)) == clusterKind { // most folders have none
		return nil, fmt.Errorf("%s belongs to a node of a cluster; give its --s3 or --config too", s.DataDir)
	}
	return nil, nil
}

// shareSecrets gives the data folder the secrets that all nodes must have in common.
// The first node's become the cluster's.
func shareSecrets(ctx context.Context, s *settings, bucket *blob.Bucket) error {
	ctx, cancel := context.WithTimeout(ctx, bucketWait)
	defer cancel()
	if err := cmp.Or(checkStoreKind(s.DataDir, clusterKind), bucket.CheckSwaps(ctx)); err != nil {
		return err
	}
	files := []string{clusterKeyFile, tenants.KeyFile}
	if s.Token == "" {
		files = append(files, "token")
	}
	_, err := egress.OpenAuthority(filepath.Join(s.DataDir, "authority"))
	for _, name := range files {
		_, writeErr := remembered(s.DataDir, name, tenants.NewSecret)
		err = cmp.Or(err, writeErr)
	}
	for _, name := range append(files, path.Join("authority", egress.AuthorityFile)) {
		err = cmp.Or(err, shareFile(ctx, bucket, s.DataDir, name))
	}
	return cmp.Or(err, tenants.Follow(ctx, bucket, s.DataDir))
}

func shareFile(ctx context.Context, bucket *blob.Bucket, dir, name string) error {
	content, err := os.ReadFile(filepath.Join(dir, name))
	if err == nil {
		content, err = bucket.Agree(ctx, "cluster/v1/"+name, content)
	}
	if err != nil {
		return fmt.Errorf("share %s: %w", name, err)
	}
	return os.WriteFile(filepath.Join(dir, name), content, 0o600)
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
	repeat("tokens", followTokens, bucketWait, func(ctx context.Context) error { return tenants.Follow(ctx, bucket, dataDir) })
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
