package images

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAKernelspecIsBoundedInSizeAndDepth(t *testing.T) {
	o := newOwned(t)
	nested := func(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }
	for metadata, want := range map[string]string{
		nested(maxKernelJSONDepth - 1):           "<nil>",
		nested(maxKernelJSONDepth):               "nested more than",
		"[1e999," + nested(5000) + "]":           "nested more than",
		`"` + strings.Repeat("[", 99) + `"`:      "<nil>",
		strings.Repeat("       \n", 1<<13) + "0": "at most 65536 bytes",
	} {
		spec := `{"argv": ["a"], "metadata": ` + metadata + "}"
		_, err := buildFor(t, o, "a", "FROM scratch\nCOPY <<'END' /usr/share/jupyter/kernels/k/kernel.json\n"+spec+"\nEND\n", Confinement{})
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%.40s gave %.200v", metadata, err)
		}
	}
}

func TestAManifestIsBounded(t *testing.T) {
	d := must(newStore(t).openDraft(t.Context(), "a", func() {}))
	defer d.close()
	_, err := d.describe(manifest{Image: Image{Env: map[string]string{"A": strings.Repeat("<", maxManifestBytes/6)}}})
	if !strings.Contains(fmt.Sprint(err), "over the limit of 4 MiB") {
		t.Errorf("got %v", err)
	}
}

// A wordyRegistry redirects each manifest to one that has no end.
type wordyRegistry struct{ sent int }

func (w *wordyRegistry) Read(p []byte) (int, error) {
	w.sent += len(p)
	return len(p), nil
}

func (w *wordyRegistry) RoundTrip(r *http.Request) (*http.Response, error) {
	response := &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: http.NoBody, Request: r}
	if strings.Contains(r.URL.Path, "/manifests/") {
		response.StatusCode = http.StatusFound
		response.Header.Set("Location", "/elsewhere")
	} else if r.URL.Path == "/elsewhere" {
		response.Body = io.NopCloser(w)
	}
	return response, nil
}

func TestARegistrysManifestIsBounded(t *testing.T) {
	registry := &wordyRegistry{}
	_, err := buildFor(t, newOwned(t), "a", "FROM registry.example/a", Confinement{Pull: registry, Registries: []string{"*"}})
	if !strings.Contains(fmt.Sprint(err), "over the limit of 2 MiB") || registry.sent > 4<<20 {
		t.Errorf("got %v after %d bytes", err, registry.sent)
	}
}

func TestATemplateKeepsNoImageOfATenant(t *testing.T) {
	for _, isTemplate := range []bool{true, false} {
		o, dataDir := newOwned(t), t.TempDir()
		id := must(buildFor(t, o, "a", "FROM scratch", Confinement{})).ID
		meta := must(json.Marshal(map[string]any{"image": id, "is_template": isTemplate}))
		folder := filepath.Join(dataDir, "snapshots", "s")
		must(0, os.MkdirAll(folder, 0o700))
		must(0, os.WriteFile(filepath.Join(folder, "manifest"), append([]byte("sum\n"), must(json.Marshal(map[string]any{"meta": meta}))...), 0o600))
		must(0, o.Remove(t.Context(), "a", "app"))
		must(0, o.Sweep(t.Context(), dataDir, func(string) (map[string]bool, error) { return nil, nil }))
		if _, err := o.store.ByID(id); (err != nil) != isTemplate || !must(InUse(dataDir))[id] {
			t.Errorf("with a snapshot whose is_template is %v, the image gives %v", isTemplate, err)
		}
	}
}
