package snapshot

import (
	"bytes"
	"context"
	"errors"
	"os"
	"slices"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/cellblock/cellblock/internal/blob"
)

func TestALayerIsCountedOnceAndGoesWithItsLastUser(t *testing.T) {
	const size = 64 * pageSize
	s := openWith(t, t.TempDir(), Options{QuotaBytes: size * 3 / 2})
	mapped, other, im := s.NewMapped(), s.NewMapped(), image{"f": {1}}
	first, second := addLayer(t, mapped, noise(seeded(1), size), false), addLayer(t, other, noise(seeded(2), size), false)
	_, _, err := mapped.Write(t.Context(), size, seeded(3), false, false)
	wantError(t, err, ErrQuota)
	for _, id := range []string{"a", "b", "c"} {
		save(t, s, id, "", im, first)
	}
	if used := s.Usage(); used < size || used > size+pageSize {
		t.Errorf("three snapshots of one layer of %d bytes take %d", size, used)
	}
	_, err = s.Save(t.Context(), Draft{ID: "d", Layers: []string{first, second}}, im.write)
	wantError(t, err, ErrQuota)

	other.Release()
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

func TestSnapshotsThatComeTogetherFetchTheirLayerOnce(t *testing.T) {
	bucket, err := blob.OpenDir(t.TempDir())
	must(t, err)
	here, there := open(t, t.TempDir()), open(t, t.TempDir())
	layer := addLayer(t, here.NewMapped(), noise(seeded(3), 4*segmentSize), false)
	var fetches atomic.Int32
	var downloads []func() error
	for _, id := range []string{"a", "b", "c", "d"} {
		save(t, here, id, "", image{"f": {1}}, layer)
		remote := Remote{Store: bucket, Key: id, LayerKey: func(l Layer) string { return l.ID }, Place: isLacking}
		_, err := here.Upload(t.Context(), id, remote)
		must(t, err)
		remote.LayerKey = func(l Layer) string { fetches.Add(1); return l.ID }
		downloads = append(downloads, func() error { return there.Download(t.Context(), id, remote) })
	}
	var group errgroup.Group
	for _, download := range downloads {
		group.Go(download)
	}
	if must(t, group.Wait()); fetches.Load() != 1 {
		t.Errorf("the layer was fetched %d times", fetches.Load())
	}
}

func saveInFamily(t *testing.T, s *Store, id string, im image, layers ...string) {
	t.Helper()
	_, err := s.Save(t.Context(), Draft{ID: id, Family: "f", Layers: layers}, im.write)
	must(t, err)
}

func isLacking(context.Context, string, Layer) (bool, error) { return false, nil }

func TestASnapshotKeepsItsFormWhileItIsUploaded(t *testing.T) {
	bucket, err := blob.OpenDir(t.TempDir())
	must(t, err)
	here, there := open(t, t.TempDir()), open(t, t.TempDir())
	large := image{pagesName: make([]byte, maxNewestPackedBytes+1)}
	saveInFamily(t, here, "older", large, addLayer(t, here.NewMapped(), noise(seeded(3), pageSize), false))
	remote := Remote{Store: bucket, Key: "older", LayerKey: func(l Layer) string { return l.ID }}
	remote.Place = func(context.Context, string, Layer) (bool, error) {
		saveInFamily(t, here, "newer", image{"f": {1}})
		return false, here.Pack(t.Context(), "older")
	}
	_, err = here.Upload(t.Context(), "older", remote)
	must(t, errors.Join(err, there.Download(t.Context(), "older", remote), tryCheckout(t, there, "older"), here.Pack(t.Context(), "older")))
	if !isPacked(here, "older") {
		t.Error("it stays plain after the upload")
	}
}

func TestAFewPagesDoNotKeepADeletedFile(t *testing.T) {
	s := open(t, t.TempDir())
	file := noise(seeded(1), (maxInlineSegments+8)*segmentSize)
	rest := image{pagesName: slices.Clone(file[len(file)-32*pageSize:])}
	saveInFamily(t, s, "with", image{pagesName: file})
	must(t, s.Pack(t.Context(), "with"))
	saveInFamily(t, s, "without", rest)
	if must(t, errors.Join(s.Pack(t.Context(), "without"), s.Remove("with"))); s.Usage() > segmentSize {
		t.Errorf("%d bytes are kept", s.Usage())
	}
	wantImage(t, s, "without", rest)
}
