package tenants

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"

	"github.com/cellblock/cellblock/internal/durable"
	"github.com/cellblock/cellblock/internal/textfile"
)

const (
	fileName    = "tokens.json"
	fileVersion = 1
	// operatorName is what the audit log calls the token that the gateway starts with.
	operatorName = "operator"
)

// A Token is what is stored of one: never its secret.
type Token struct {
	Name    string    `json:"name"`
	Tenant  string    `json:"tenant"`
	Scope   Scope     `json:"scope"`
	SHA256  string    `json:"sha256"`
	Created time.Time `json:"created"`
	Expires time.Time `json:"expires,omitzero"`
	// Revoked tokens stay listed, so the audit log's names stay unique and their
	// use can be told from a guess.
	Revoked time.Time `json:"revoked,omitzero"`
}

// State is "active", "revoked" or "expired".
func (t Token) State(now time.Time) string {
	switch {
	case !t.Revoked.IsZero():
		return "revoked"
	case !t.Expires.IsZero() && !now.Before(t.Expires):
		return "expired"
	}
	return "active"
}

type tokenFile struct {
	Version int     `json:"version"`
	Tokens  []Token `json:"tokens"`
}

// NewSecret returns 192 random bits in lower-case hex, which every client takes as a key.
func NewSecret() string {
	secret := make([]byte, 24)
	_, _ = rand.Read(secret) // never fails
	return hex.EncodeToString(secret)
}

// A secret has too many bits to guess, so it needs no slow hash.
func hashOf(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}

// Create adds a token to a data folder and returns its secret. A token without
// a name gets one from its tenant's; one without a lifetime never expires.
func Create(dir, tenant, name string, scope Scope, lifetime time.Duration) (token Token, secret string, err error) {
	secret = NewSecret()
	token = Token{SHA256: hashOf(secret), Created: time.Now().UTC()}
	if token.Tenant, err = ParseName("tenant", tenant); err != nil {
		return Token{}, "", err
	}
	if name == "" {
		name = fmt.Sprintf("%.50s-%.8s", token.Tenant, NewSecret())
	}
	if token.Name, err = ParseName("token", name); err != nil {
		return Token{}, "", err
	}
	if token.Scope, err = ParseScope(string(scope)); err != nil {
		return Token{}, "", err
	}
	if lifetime < 0 {
		return Token{}, "", errors.New("a token's lifetime can't be negative")
	} else if lifetime > 0 {
		token.Expires = token.Created.Add(lifetime)
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return Token{}, "", err
	}
	err = change(dir, func(tokens []Token) ([]Token, error) {
		if token.Name == operatorName || slices.ContainsFunc(tokens, func(t Token) bool { return t.Name == token.Name }) {
			return nil, fmt.Errorf("the name %q is taken; a name is never used twice, so that it means one token in the audit log", token.Name)
		}
		return append(tokens, token), nil
	})
	if err != nil {
		return Token{}, "", err
	}
	return token, secret, nil
}

// Revoke ends the token with a name, and all session tokens that it made.
func Revoke(dir, name string) error {
	name, err := ParseName("token", name)
	if err != nil {
		return err
	}
	return change(dir, func(tokens []Token) ([]Token, error) {
		i := slices.IndexFunc(tokens, func(t Token) bool { return t.Name == name })
		if i < 0 {
			return nil, fmt.Errorf("%s has no token of that name; `cellblock token ls` lists them", dir) // it may be a pasted secret
		}
		if tokens[i].Revoked.IsZero() {
			tokens[i].Revoked = time.Now().UTC()
		}
		return tokens, nil
	})
}

// List returns a data folder's tokens, oldest first.
func List(dir string) ([]Token, error) {
	path := filepath.Join(dir, fileName)
	content, err := os.ReadFile(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var file tokenFile
	err = json.Unmarshal(textfile.Decode(content), &file)
	switch {
	case file.Version > fileVersion:
		return nil, fmt.Errorf("%s has version %d, from a newer Cellblock; this one reads version %d", path, file.Version, fileVersion)
	case err != nil:
		return nil, fmt.Errorf("%s is damaged: %w", path, err)
	}
	for _, token := range file.Tokens {
		if tenant, _ := ParseName("tenant", token.Tenant); tenant == "" || tenant != token.Tenant || len(token.SHA256) != 2*sha256.Size {
			return nil, fmt.Errorf("%s is damaged: the token %.80q has a bad tenant or hash", path, token.Name)
		}
	}
	return file.Tokens, nil
}

// change rewrites the file under a lock, so that no other change is lost.
func change(dir string, edit func([]Token) ([]Token, error)) error {
	// The folder itself is the lock, since the file is replaced.
	lock := flock.New(dir, flock.SetFlag(os.O_RDONLY))
	if err := lock.Lock(); err != nil {
		return fmt.Errorf("lock %s: %w", dir, err)
	}
	defer lock.Close()
	tokens, err := List(dir)
	if err != nil {
		return err
	}
	if tokens, err = edit(tokens); err != nil {
		return err
	}
	content, err := json.MarshalIndent(tokenFile{fileVersion, tokens}, "", "  ")
	if err != nil {
		return err
	}
	return replace(dir, fileName, append(content, '\n'))
}

func replace(dir, name string, content []byte) error {
	file, err := renameio.TempFile(dir, filepath.Join(dir, name))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }()
	_, err = file.Write(content)
	if info, statErr := os.Stat(dir); statErr == nil && os.Geteuid() == 0 {
		// Under sudo, the file must stay readable to the gateway's user.
		owner := info.Sys().(*syscall.Stat_t)
		err = errors.Join(err, file.Chown(int(owner.Uid), int(owner.Gid)))
	}
	if err != nil {
		return err
	}
	return durable.Commit(file, dir)
}
