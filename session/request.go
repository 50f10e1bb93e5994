package session

import (
	"bytes"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/cellblock/cellblock/internal/durable"
)

// KeyFile holds the secret that seals requests and keys their digests. A cluster's nodes have the same one.
const KeyFile = "request-key"

// A Request is what a cell that has not been answered was asked to run.
type Request struct {
	// Data is stored as it is.
	Data json.RawMessage `json:"data"`
	// Private is stored only as Sealed.
	Private Secret `json:"private,omitempty"`
	Sealed  []byte `json:"sealed,omitempty"`
}

func (r *Request) size() int {
	if r == nil {
		return itemOverhead
	}
	return itemOverhead + len(r.Data) + len(r.Private) + len(r.Sealed)
}

// A Secret refuses to become JSON, so that it is neither stored in clear nor dropped unnoticed.
type Secret []byte

// MarshalJSON always fails.
func (Secret) MarshalJSON() ([]byte, error) {
	return nil, errors.New("a request must be sealed before it is stored")
}

// A namedRequest is an entry of RequestsTable.
type namedRequest struct {
	Name string `json:"name"`
	Request
}

func readSecret(dir string) ([]byte, error) {
	path := filepath.Join(dir, KeyFile)
	secret, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		secret = []byte(rand.Text() + "\n")
		err = durable.WriteFile(path, secret, 0o600)
	}
	return secret, nameDisk(err)
}

func deriveKeys(secret []byte) (sealing cipher.AEAD, digests []byte, err error) {
	keys, err := hkdf.Key(sha256.New, bytes.TrimSpace(secret), nil, "cellblock requests v1", 64)
	if err != nil {
		return nil, nil, err
	}
	block, err := aes.NewCipher(keys[:32])
	if err != nil {
		return nil, nil, err
	}
	sealing, err = cipher.NewGCMWithRandomNonce(block)
	return sealing, keys[32:], err
}

// sealContext ties what is sealed to its place and to this format.
func sealContext(id, name string) []byte { return fmt.Appendf(nil, "request v1 %q %q", id, name) }

// Seal makes a session's request fit to be stored. Append does so by itself.
func (b *Book) Seal(id, name string, r Request) Request {
	if len(r.Private) > 0 {
		r.Private, r.Sealed = nil, b.key.Seal(nil, nil, r.Private, sealContext(id, name))
	}
	return r
}

// Unseal undoes Seal, but leaves sealed what was sealed with another key.
func (b *Book) Unseal(id, name string, r Request) Request {
	if len(r.Sealed) == 0 {
		return r
	}
	if private, err := b.key.Open(nil, nil, r.Sealed, sealContext(id, name)); err == nil {
		r.Private, r.Sealed = private, nil
	}
	return r
}

func (b *Book) sealAll(id string, requests map[string]*Request) map[string]*Request {
	if len(requests) == 0 {
		return nil
	}
	sealed := make(map[string]*Request, len(requests))
	for name, r := range requests {
		if sealed[name] = nil; r != nil {
			sealed[name] = new(b.Seal(id, name, *r))
		}
	}
	return sealed
}

// Requests returns a session's requests by name, unsealed.
func (b *Book) Requests(ctx context.Context, id string) (map[string]Request, error) {
	if err := b.WaitStored(ctx); err != nil {
		return nil, err
	}
	stored, err := b.storedRequests(ctx, id)
	if err != nil {
		return nil, err
	}
	requests := make(map[string]Request, len(stored))
	for name, r := range stored {
		requests[name] = b.Unseal(id, name, *r)
	}
	return requests, nil
}

func (b *Book) storedRequests(ctx context.Context, id string) (map[string]*Request, error) {
	stored, err := readTable[namedRequest](ctx, b, id, RequestsTable)
	return requestsByName(stored), err
}

func requestsByName(stored []namedRequest) map[string]*Request {
	requests := make(map[string]*Request, len(stored))
	for _, r := range stored {
		requests[r.Name] = &r.Request
	}
	return requests
}
