package blob

import (
	"errors"
	"io"
	"os"
	"strings"
	"testing"
	"testing/iotest"
)

func TestDir(t *testing.T) {
	ctx := t.Context()
	d, err := OpenDir(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	put := func(key, text string) error { return d.Put(ctx, key, strings.NewReader(text)) }
	if err := errors.Join(
		put("a/1", "old"), d.Copy(ctx, "a/1", "b/1"), d.Copy(ctx, "a/1", "b/1"), put("a/1", "new"),
		put("c/x/1", ""), put("cc/1", "kept"), d.DeletePrefix(ctx, "c/"), d.DeletePrefix(ctx, "none/"),
		put("d", ""), d.Delete(ctx, "d"), d.Delete(ctx, "d"),
	); err != nil {
		t.Fatal(err)
	}
	if d.Put(ctx, "a/1", iotest.ErrReader(io.ErrUnexpectedEOF)) == nil {
		t.Error("a failed read was stored")
	}
	for key, want := range map[string]string{"a/1": "new", "b/1": "old", "cc/1": "kept"} {
		content, err := d.Open(ctx, key)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := io.ReadAll(content); string(got) != want || errors.Join(err, content.Close()) != nil {
			t.Errorf("%s holds %q, %v; want %q", key, got, err, want)
		}
	}
	for _, key := range []string{"c/x/1", "d"} {
		if _, err := d.Open(ctx, key); !errors.Is(err, ErrNotFound) || !errors.Is(d.Copy(ctx, key, "e"), ErrNotFound) {
			t.Errorf("%s is not gone: %v", key, err)
		}
	}
	for _, key := range []string{"", "/a", "a/", "a/../b", ".drafts/a", "a\n"} {
		if put(key, "") == nil {
			t.Errorf("%q was taken as a key", key)
		}
	}
	if drafts, err := os.ReadDir(d.drafts); err != nil || len(drafts) > 0 {
		t.Errorf("drafts are left: %v, %v", drafts, err)
	}
}
