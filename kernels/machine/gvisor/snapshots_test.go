package gvisor

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/internal/policy"
	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/sandbox"
	"github.com/cellblock/cellblock/sandbox/snapshot"
	"github.com/cellblock/cellblock/session"
)

const storedMeta = `{"version":1,"image":"abc",` +
	`"sandbox":{"version":1,"rootfs":"images/abc","limits":{"cpus":1.5,"memory_bytes":2,"disk_bytes":3,"disk_bytes_per_second":4},"gvisor":"old","guest":"g"},` +
	`"shape":{"image":"abc","limits":{"cpus":1.5,"memory_bytes":2,"disk_bytes":3,"disk_bytes_per_second":4},` +
	`"options":{"hardened":true,"mounts":"/data/a:/workspace"},"rlimits":{"processes":5,"open_files":6,"file_bytes":7}},` +
	`"is_template":true,"kernel_info":{"a":1},"kernel_session":"s"}`

// withSnapshots makes a provider that has no sandboxes, and a snapshot for each description.
func withSnapshots(t *testing.T, metas map[string]string) *Provider {
	t.Helper()
	store, storeErr := snapshot.Open(t.TempDir(), snapshot.Options{})
	imageStore, imagesErr := images.Open(t.TempDir())
	if err := errors.Join(storeErr, imagesErr); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = store.Close() })
	for id, meta := range metas {
		if _, err := store.Save(t.Context(), snapshot.Draft{ID: id, Meta: []byte(meta)}, func(dir string) error {
			return os.WriteFile(filepath.Join(dir, "checkpoint.img"), []byte(id), 0o600)
		}); err != nil {
			t.Fatal(err)
		}
	}
	return New(Config{Store: store, Images: imageStore})
}

func TestASnapshotsDescriptionIsStoredAsBefore(t *testing.T) {
	s := shapeOf(machine.Spec{
		Image: images.Image{ID: "abc"}, Isolation: policy.Isolation{Hardened: true}, Mounts: []string{"/data/a", "/workspace"},
		Limits: session.Limits{CPUs: 1.5, MemoryBytes: 2, DiskBytes: 3, DiskBytesPerSecond: 4, Processes: 5, OpenFiles: 6, FileBytes: 7},
	})
	written, err := json.Marshal(snapshotMeta{
		Version: snapshotMetaVersion, Image: "abc", Shape: s, IsTemplate: true, KernelInfo: []byte(`{"a":1}`), KernelSession: "s",
		Sandbox: sandbox.Spec{Version: 1, RootFS: "images/abc", Limits: s.Limits, GVisor: "old", Guest: "g"},
	})
	if err != nil || string(written) != storedMeta {
		t.Errorf("written (%v):\n%s\nwant:\n%s", err, written, storedMeta)
	}

	saved := withSnapshots(t, map[string]string{"stored": storedMeta, "newer": `{"version":2}`}).Snapshots()
	got, limits := saved.Get("stored"), machine.Limits{CPUs: 1.5, MemoryBytes: 2, DiskBytes: 3, DiskBytesPerSecond: 4}
	if got.Err != nil || got.Setup.Runtime != "old" || got.Setup.Limits != limits || !got.IsTemplate || got.KernelSession != "s" || got.Bytes == 0 {
		t.Errorf("read: %+v", got)
	}
	for _, id := range []string{"newer", "missing"} {
		if got := saved.Get(id); got.Err == nil || got.ID != id {
			t.Errorf("%s: %+v", id, got)
		}
	}
}

func TestATemplateStaysWhileItIsCurrentOrASaveIsBasedOnIt(t *testing.T) {
	p := withSnapshots(t, map[string]string{"template": storedMeta, "session": `{"version":1}`})
	ts, saved := p.templates, p.Snapshots()
	ts.byShape[shape{}] = &template{snapshot: "template"}
	stays := func() bool {
		if err := saved.Remove("template"); err != nil {
			t.Fatal(err)
		}
		return saved.Get("template").Err == nil
	}
	if !stays() {
		t.Fatal("the current template was removed")
	}
	_, release := ts.holdBase(shape{})
	if clear(ts.byShape); !stays() {
		t.Fatal("a template was removed during a save")
	}
	release()
	ts.removeUnused()
	if left := saved.List(); len(left) != 1 || left[0].ID != "session" {
		t.Fatalf("left: %+v", left)
	}
}

func TestAClassifiedErrorKeepsItsTextAndCause(t *testing.T) {
	cause := fmt.Errorf("save: %w", snapshot.ErrDiskFull)
	err := Classify(cause)
	if err.Error() != cause.Error() || !errors.Is(err, machine.ErrDiskFull) || !errors.Is(err, cause) || errors.Is(err, machine.ErrDamaged) {
		t.Errorf("got %#v", err)
	}
}
