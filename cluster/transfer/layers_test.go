package transfer

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/sandbox/snapshot"
)

func TestTheLayerOfATenantsTemplateIsKeptWithItsSession(t *testing.T) {
	store, err := snapshot.Open(t.TempDir(), snapshot.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	var ids []string
	for _, isTenants := range []bool{false, true} {
		mapped := store.NewMapped()
		mapped.IsTenants = isTenants
		id, file, err := mapped.Write(t.Context(), 4096, strings.NewReader(strings.Repeat("a", 4096)), true, false)
		if err = errors.Join(err, file.Close()); err != nil {
			t.Fatal(err)
		}
		ids = append(ids, id)
	}
	info, err := store.Save(t.Context(), snapshot.Draft{ID: "s", Layers: ids}, func(dir string) error {
		return os.WriteFile(filepath.Join(dir, "checkpoint.img"), []byte("a"), 0o600)
	})
	if err != nil || !maps.Equal(sessionLayers(info), map[string]int64{"layer." + ids[1]: 4096}) {
		t.Fatalf("got %v, %v", sessionLayers(info), err)
	}
	for i, want := range []string{templateLayerKey + ids[0], "sessions/a/layer." + ids[1]} {
		if got := layerKey("sessions/a/s", info.Layers[i]); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
