package cluster_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"

	"github.com/cellblock/cellblock/e2e/harness/clustertest"
	"github.com/cellblock/cellblock/internal/blob"
	"github.com/cellblock/cellblock/internal/blob/blobtest"
)

func testBucket(t *testing.T, c *clustertest.Cluster) {
	ctx, bucket := t.Context(), clustertest.OpenBucket(t, c.S3)
	blobtest.Contract(t, bucket)

	cutShort := io.MultiReader(bytes.NewReader(make([]byte, 5<<20)), iotest.ErrReader(io.ErrUnexpectedEOF))
	err := bucket.Put(ctx, "long", cutShort)
	if exists, _ := bucket.Has(ctx, "long"); err == nil || exists {
		t.Errorf("a long blob that was cut short is stored: %v", err)
	}

	for round := range 2 {
		_, version, err := bucket.Read(ctx, "contested")
		if err != nil {
			t.Fatal(err)
		}
		var winners atomic.Int32
		var writers sync.WaitGroup
		for writer := range 3 {
			writers.Go(func() {
				if err := bucket.Swap(ctx, "contested", version, fmt.Appendln(nil, round, writer)); err == nil {
					winners.Add(1)
				} else if !errors.Is(err, blob.ErrChanged) {
					t.Error(err)
				}
			})
		}
		if writers.Wait(); winners.Load() != 1 {
			t.Fatalf("%d writers won one conditional write", winners.Load())
		}
	}
}
