package datadir

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/cellblock/cellblock/internal/blob"
)

// BucketWait bounds a call for the bucket's small objects.
const BucketWait = 30 * time.Second

// OpenBucket gives nil without a URL. It keeps a node's data folder from being
// changed by itself, since the bucket's tokens and images would replace its own.
func OpenBucket(ctx context.Context, dir, url string) (*blob.Bucket, error) {
	if url != "" {
		ctx, cancel := context.WithTimeout(ctx, BucketWait)
		defer cancel()
		return blob.OpenBucket(ctx, url)
	}
	if kind, _ := os.ReadFile(filepath.Join(dir, storeKindFile)); strings.TrimSpace(string(kind)) == ClusterStore { // most folders have none
		return nil, fmt.Errorf("%s belongs to a node of a cluster; give its --s3 or --config too", dir)
	}
	return nil, nil
}
