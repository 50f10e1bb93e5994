package images

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
)

// The versions of manifests and name files. An image that the first can describe has that one, so that
// its id stays as it was and earlier releases can run it.
const (
	formatVersion = 1
	// newestVersion adds owners, users, working directories, start commands, and images without a kernel.
	newestVersion = 2
)

// maxManifestBytes is low because each look-up reads a manifest.
const maxManifestBytes = 4 << 20

// manifest describes an image. The hash of its file is the image's id.
type manifest struct {
	Version int `json:"version"`
	Image
	Definition string            `json:"definition"`        // the key of what it was built from
	Shipped    bool              `json:"shipped,omitempty"` // the definition is Cellblock's own
	Files      map[string]digest `json:"files"`             // by path in the image's folder
}

func (m manifest) version() int {
	// Debian's bases have never had a kernel, and are not offered to sessions.
	if m.Owner+m.User+m.WorkDir+m.Start+m.Ready != "" || (!m.HasKernel() && !m.Shipped) {
		return newestVersion
	}
	return formatVersion
}

type digest struct {
	Bytes  int64  `json:"bytes"`
	SHA256 string `json:"sha256"`
}

// nameFile points a name at an image.
type nameFile struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
}

var (
	idPattern   = regexp.MustCompile(`^[0-9a-f]{32}$`)
	namePattern = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{0,127}$`)
)

func contentID(content []byte) string {
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:16])
}

// readVersioned decodes the JSON file at path into value and returns its bytes.
func readVersioned(path string, value any) ([]byte, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	// The version is read alone first, since a newer format may not fit value.
	var header struct{ Version int }
	if err := json.Unmarshal(content, &header); err != nil {
		return nil, fmt.Errorf("%w: %s: %w", ErrDamaged, path, err)
	}
	if header.Version > newestVersion {
		return nil, fmt.Errorf("%s has format version %d, and this Cellblock reads up to %d; upgrade it",
			path, header.Version, newestVersion)
	}
	if header.Version < 1 {
		return nil, fmt.Errorf("%w: %s has no format version", ErrDamaged, path)
	}
	if err := json.Unmarshal(content, value); err != nil {
		return nil, fmt.Errorf("%w: %s: %w", ErrDamaged, path, err)
	}
	return content, nil
}
