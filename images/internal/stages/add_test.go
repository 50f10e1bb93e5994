package stages

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"testing"
)

func TestACancelEndsAnArchiveThatUnpacksToNothing(t *testing.T) {
	var empty bytes.Buffer
	must(0, gzip.NewWriter(&empty).Close())
	packed := bytes.NewReader(bytes.Repeat(empty.Bytes(), 10_000))
	ctx, cancel := context.WithCancel(t.Context())
	archive := must(decompress(ctx, packed))
	cancel()
	if _, err := io.ReadAll(archive); !errors.Is(err, context.Canceled) || packed.Len() == 0 {
		t.Errorf("got %v with %d bytes left", err, packed.Len())
	}
}
