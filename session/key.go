package session

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"slices"
	"strconv"
)

// MaxKeys is how many idempotency keys a session remembers.
const MaxKeys = 4096

// A Key is an idempotency key whose execution has ended.
type Key struct {
	// Serial counts the session's keys from 1. A key takes the place of the one MaxKeys before it.
	Serial uint64 `json:"serial"`
	// ID, which follows from the key, and Number are the execution's.
	ID     string `json:"id"`
	Number uint64 `json:"number"`
	// Digest is the request's, if that is known.
	Digest []byte `json:"digest,omitempty"`
}

// name is the key's in KeysTable.
func (k Key) name() string { return strconv.FormatUint(k.Serial%MaxKeys, 10) }

// Keys returns the keys that a session remembers, oldest first.
func (b *Book) Keys(ctx context.Context, id string) ([]Key, error) {
	keys, err := readAll[Key](ctx, b, func() ([][]byte, error) { return b.store.Table(ctx, id, KeysTable) })
	slices.SortFunc(keys, func(a, b Key) int { return cmp.Compare(a.Serial, b.Serial) })
	return keys, err
}

// Digest is a hash that can be stored: without KeyFile, it is no help in guessing a password in data.
func (b *Book) Digest(data []byte) []byte {
	mac := hmac.New(sha256.New, b.digestKey)
	mac.Write(data)
	return mac.Sum(nil)[:16]
}
