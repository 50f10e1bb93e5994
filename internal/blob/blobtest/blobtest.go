// Package blobtest checks a blob.Store. It is the server's own package, with no
// promise of stability.
package blobtest

import (
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/cellblock/cellblock/internal/blob"
)

// Contract holds a store to what the interface says.
func Contract(t *testing.T, store blob.Store) {
	ctx := t.Context()
	put := func(key, text string) error { return store.Put(ctx, key, strings.NewReader(text)) }
	if err := errors.Join(
		put("a/1", "old"), store.Copy(ctx, "a/1", "b/1"), store.Copy(ctx, "a/1", "b/1"), put("a/1", "new"),
		put("c/x/1", ""), put("cc/1", "kept"), store.DeletePrefix(ctx, "c/"), store.DeletePrefix(ctx, "none/"),
		put("d", ""), store.Delete(ctx, "d"), store.Delete(ctx, "d"),
	); err != nil {
		t.Fatal(err)
	}
	if store.Put(ctx, "a/1", iotest.ErrReader(io.ErrUnexpectedEOF)) == nil {
		t.Error("a failed read was stored")
	}
	for key, want := range map[string]string{"a/1": "new", "b/1": "old", "cc/1": "kept"} {
		content, err := store.Open(ctx, key)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := io.ReadAll(content); string(got) != want || errors.Join(err, content.Close()) != nil {
			t.Errorf("%s holds %q, %v; want %q", key, got, err, want)
		}
	}
	for _, key := range []string{"c/x/1", "d"} {
		if _, err := store.Open(ctx, key); !errors.Is(err, blob.ErrNotFound) || !errors.Is(store.Copy(ctx, key, "e"), blob.ErrNotFound) {
			t.Errorf("%s is not gone: %v", key, err)
		}
	}
	for _, key := range []string{"", "/a", "a/", "a/../b", ".drafts/a", "a\n"} {
		if put(key, "") == nil {
			t.Errorf("%q was taken as a key", key)
		}
	}
}
