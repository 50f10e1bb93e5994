package snapshot

import (
	"bytes"
	"context"
	"errors"
	"os"
	"testing"

	"github.com/cellblock/cellblock/internal/blob"
)

func TestALayerIsCountedOnceAndGoesWithItsLastUser(t *testing.T) {
	const size = 64 * pageSize
	s := openWith(t, t.TempDir(), Options{QuotaBytes: size * 3 / 2})
	mapped, im := s.NewMapped(), image{"f": {1}}
	first, second := addLayer(t, mapped, noise(seeded(1), size), false), addLayer(t, mapped, noise(seeded(2), size), false)
	for _, id := range []string{"a", "b", "c"} {
		save(t, s, id, "", im, first)
	}
	if used := s.Usage(); used < size || used > size+pageSize {
		t.Errorf("three snapshots of one layer of %d bytes take %d", size, used)
	}
	_, err := s.Save(t.Context(), Draft{ID: "d", Layers: []string{first, second}}, im.write)
	wantError(t, err, ErrQuota)

	must(t, errors.Join(s.Remove("a"), s.Remove("b"), s.Remove("c")))
	if stored := mapped.Set([]string{first, "unknown", "../a"}); len(stored) != 1 || stored[0].ID != first || s.Usage() != 0 {
		t.Fatalf("the sandbox has %v, and %d bytes count", stored, s.Usage())
	}
	save(t, s, "e", "", im, first)
	mapped.Release()
	wantTidy(t, s)
	must(t, s.Remove("e"))
	wantTidy(t, s)
}

func TestAnUnreadableManifestSparesEveryLayer(t *testing.T) {
	s := open(t, t.TempDir())
	template, _ := family(8)
	path := saveTemplate(t, s, template)
	must(t, s.Close())
	flipByte(t, s.path("template", manifestName), 20)
	open(t, s.dir)
	_, err := os.Stat(path)
	must(t, err)
}

func TestALayerIsSentOnceAndFetchedWhereItIsLacking(t *testing.T) {
	bucket, err := blob.OpenDir(t.TempDir())
	must(t, err)
	sent := map[string]int{}
	remote := func(id string) Remote {
		return Remote{Store: bucket, Key: id, LayerKey: func(l Layer) string { return l.ID }, Place: func(_ context.Context, key string, _ Layer) (bool, error) {
			sent[key]++
			return sent[key] > 1, nil
		}}
	}
	here, there := open(t, t.TempDir()), open(t, t.TempDir())
	template, session := family(8)
	saveTemplate(t, here, template)
	memory := noise(seeded(3), 3*pageSize)
	layer := addLayer(t, here.NewMapped(), memory, false)
	for _, id := range []string{"a", "b"} {
		save(t, here, id, "template", session, layer)
		_, err := here.Upload(t.Context(), id, remote(id))
		must(t, errors.Join(err, there.Download(t.Context(), id, remote(id))))
		if layers, err := tryRestore(t, there, id); err != nil || !bytes.Equal(layers[0], memory) {
			t.Fatalf("the layer differs, or %v", err)
		}
		wantImage(t, there, id, session)
		flipByte(t, there.layerPath(layer, layerFileName), 0) // the next download mends it
	}
	wantTidy(t, there)
	must(t, bucket.Delete(t.Context(), layer))
	wantError(t, open(t, t.TempDir()).Download(t.Context(), "a", remote("a")), ErrNotFound, "layer "+layer)
}
