//go:build soak

package images

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"
)

// scratchParent is a TMPDIR that a user namespace's ids can enter, as t.TempDir is not.
func scratchParent(t *testing.T) string {
	dir := must(os.MkdirTemp("/var/tmp", "cellblock-test-"))
	t.Cleanup(func() {
		if err := os.Remove(dir); err != nil {
			t.Errorf("the build left files: %v", err)
		}
	})
	if err := os.Chmod(dir, 0o755); err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestWrongPackageIsNamed(t *testing.T) {
	store, def := newStore(t), defaultDefinition
	t.Setenv("TMPDIR", scratchParent(t))
	def.Recipe.Packages = []string{"python3-pandass"}
	if _, err := store.ensure(t.Context(), def, nil); err == nil || !strings.Contains(err.Error(), "locate package python3-pandass") {
		t.Fatalf("got %v", err)
	}
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(data []byte) (int, error) { return f(data) }

func TestInterruptedBootstrapLeavesNothing(t *testing.T) {
	store := newStore(t)
	t.Setenv("TMPDIR", scratchParent(t))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := store.EnsureDefault(ctx, writerFunc(func(line []byte) (int, error) {
		if strings.Contains(string(line), "installing the packages") {
			cancel()
		}
		return len(line), nil
	}))
	if !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
}
