// Package blob keeps large values under slash-separated keys, in the manner of
// an object store. It is the server's own package, with no promise of stability.
package blob

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
)

var validKey = regexp.MustCompile(`^[\w-][\w.-]*(/[\w-][\w.-]*)*$`)

// ErrNotFound means that no blob has the key.
var ErrNotFound = errors.New("no such blob")

// A Store holds blobs, and is safe for concurrent use. A key is made of
// non-empty parts of letters, digits, '-', '_' and '.', joined by '/'. No part
// starts with '.', and no key is a folder of another.
type Store interface {
	// Put stores all of content durably, or nothing. It replaces an older blob.
	Put(ctx context.Context, key string, content io.Reader) error
	Open(ctx context.Context, key string) (io.ReadCloser, error)
	// Copy makes a blob that is independent of its source.
	Copy(ctx context.Context, from, to string) error
	// Delete removes a blob. A missing one is no error.
	Delete(ctx context.Context, key string) error
	// DeletePrefix removes every blob under a prefix, which ends with '/'.
	DeletePrefix(ctx context.Context, prefix string) error
}

func checkKey(key string) error {
	if !validKey.MatchString(key) {
		return fmt.Errorf("%.80q is not a blob key", key)
	}
	return nil
}

func folderOf(prefix string) (string, error) {
	folder, ok := strings.CutSuffix(prefix, "/")
	if !ok {
		return "", fmt.Errorf("the blob prefix %.80q does not end with a slash", prefix)
	}
	return folder, checkKey(folder)
}
