package session

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/cellblock/cellblock/internal/blob"
)

var (
	plainSessionID = regexp.MustCompile(`^[a-z0-9-]{1,64}$`)
	// A blob's id starts with the number of its execution.
	validBlobID = regexp.MustCompile(`^[0-9]{1,20}-[A-Za-z0-9-]{1,100}$`)
)

func sessionPrefix(sessionID string) string {
	if !plainSessionID.MatchString(sessionID) {
		sessionID = fmt.Sprintf("_%x", sha256.Sum256([]byte(sessionID)))
	}
	return "history/v1/" + sessionID + "/"
}

func blobKey(sessionID, blobID string) string {
	return sessionPrefix(sessionID) + strings.Replace(blobID, "-", "/", 1)
}

// OpenBlob opens the blob of a BlobRef. It is gone once its output is replaced.
func (b *Book) OpenBlob(ctx context.Context, sessionID, blobID string) (io.ReadCloser, error) {
	if !validBlobID.MatchString(blobID) {
		return nil, fmt.Errorf("blob %.80q: %w", blobID, ErrNotFound)
	}
	content, err := b.blobs.Open(ctx, blobKey(sessionID, blobID))
	if errors.Is(err, blob.ErrNotFound) {
		return nil, fmt.Errorf("blob %q: %w", blobID, ErrNotFound)
	}
	return content, err
}

// inflate replaces a stand-in with the whole value from its blob, if it has one.
func inflate[T any](ctx context.Context, b *Book, sessionID string, ref *BlobRef, value *T) error {
	if ref == nil {
		return nil
	}
	content, err := b.blobs.Open(ctx, blobKey(sessionID, ref.ID))
	if err != nil {
		return err
	}
	var whole T
	data := bytes.NewBuffer(make([]byte, 0, ref.Size+bytes.MinRead)) // a growing buffer would take several times as much
	if _, err = data.ReadFrom(content); err == nil {
		err = json.Unmarshal(data.Bytes(), &whole)
	}
	*value = whole
	return errors.Join(err, content.Close())
}

// whileBlobsChange repeats a read whose blob was replaced under it.
func whileBlobsChange(read func() error) (err error) {
	for range 5 {
		if err = read(); !errors.Is(err, blob.ErrNotFound) {
			break
		}
	}
	return err
}
