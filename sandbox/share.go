package sandbox

import (
	"context"
	"fmt"
	"os"

	"github.com/cellblock/cellblock/internal/blob"
)

func runtimeKey(name string) string { return "runtimes/v1/" + name }

// UploadRuntimes offers this gVisor and guest to other nodes, which need them
// for its snapshots if they run another version.
func (h *Host) UploadRuntimes(ctx context.Context, bucket *blob.Bucket) error {
	for _, name := range []string{h.gvisor, h.guest} {
		exists, err := bucket.Has(ctx, runtimeKey(name))
		if err == nil && !exists {
			err = blob.PutFolder(ctx, bucket, runtimeKey(name), h.runtimeDir(name))
		}
		if err != nil {
			return fmt.Errorf("upload the runtime %s: %w", name, err)
		}
	}
	return nil
}

// DownloadRuntimes gets a spec's gVisor and guest, unless they are here.
func (h *Host) DownloadRuntimes(ctx context.Context, bucket *blob.Bucket, s Spec) error {
	h.downloading.Lock()
	defer h.downloading.Unlock()
	for _, name := range []string{s.GVisor, s.Guest} {
		if _, err := os.Stat(h.runtimeDir(name)); err == nil || !validName.MatchString(name) {
			continue
		}
		if err := h.addRuntime(name, func(draft string) error { return blob.GetFolder(ctx, bucket, runtimeKey(name), draft) }); err != nil {
			return fmt.Errorf("download the runtime %s: %w", name, err)
		}
	}
	return nil
}
