package images

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/cellblock/cellblock/internal/blob"
)

// In a bucket, an image is its folder under contentKey, and namesKey is a JSON
// object from names to ids.
const (
	contentKey = "images/v1/content/"
	namesKey   = "images/v1/names"
)

// Push gives an image, under its name, to every node that shares the bucket.
func (s *Store) Push(ctx context.Context, bucket *blob.Bucket, image Image) error {
	return s.push(ctx, bucket, image, true)
}

func (s *Store) upload(ctx context.Context, bucket *blob.Bucket, image Image) error {
	exists, err := bucket.Has(ctx, contentKey+image.ID)
	if err == nil && !exists {
		err = blob.PutFolder(ctx, bucket, contentKey+image.ID, s.path(contentDir, image.ID))
	}
	if err != nil {
		return fmt.Errorf("upload image %s: %w", image.Name, err)
	}
	return nil
}

func (s *Store) push(ctx context.Context, bucket *blob.Bucket, image Image, replaces bool) error {
	if err := s.upload(ctx, bucket, image); err != nil {
		return err
	}
	return editNames(ctx, bucket, func(names map[string]string) error {
		if replaces || names[image.Name] == "" {
			names[image.Name] = image.ID
		}
		return nil
	})
}

// Withdraw takes a name away from every node. The files stay, since sessions may need them.
func Withdraw(ctx context.Context, bucket *blob.Bucket, name string) error {
	name = strings.ToLower(name)
	return editNames(ctx, bucket, func(names map[string]string) error {
		if names[name] == "" {
			return fmt.Errorf("image %q in the bucket: %w", name, ErrNotFound)
		}
		delete(names, name)
		return nil
	})
}

func editNames(ctx context.Context, bucket *blob.Bucket, edit func(map[string]string) error) error {
	_, err := bucket.Edit(ctx, namesKey, func(old []byte) ([]byte, error) {
		names, err := decodeNames(old)
		if err == nil {
			err = edit(names)
		}
		if err != nil {
			return nil, err
		}
		return json.Marshal(names)
	})
	return err
}

func decodeNames(data []byte) (map[string]string, error) {
	names := map[string]string{}
	if len(data) > 0 && json.Unmarshal(data, &names) != nil {
		return nil, fmt.Errorf("%w: %s in the bucket", ErrDamaged, namesKey)
	}
	return names, nil
}

// JoinBucket gives the store the bucket's images. The first node to join
// supplies the default one.
func (s *Store) JoinBucket(ctx context.Context, bucket *blob.Bucket, o BuildOptions) error {
	data, _, err := bucket.Read(ctx, namesKey)
	if err != nil {
		return err
	}
	names, err := decodeNames(data)
	if err == nil && names[Default] == "" {
		var image Image
		if image, err = s.EnsureDefault(ctx, o); err == nil {
			err = s.push(ctx, bucket, image, false)
		}
	}
	if err == nil {
		_, err = s.Follow(ctx, bucket, "")
	}
	return err
}

// Follow makes the store's names those of the bucket, unless that is still at
// the version that the last call returned.
func (s *Store) Follow(ctx context.Context, bucket *blob.Bucket, last blob.Version) (blob.Version, error) {
	data, version, err := bucket.Read(ctx, namesKey)
	if err != nil || version == last {
		return last, err
	}
	names, err := decodeNames(data)
	local, listErr := s.List()
	if err = errors.Join(err, listErr); err != nil {
		return last, err
	}
	for _, image := range local {
		if names[image.Name] == "" {
			err = errors.Join(err, s.Remove(ctx, image.Name))
		}
	}
	for name, id := range names {
		if image, _ := s.Get(name); image.ID != id { // a missing or damaged one has no id
			err = errors.Join(err, s.pull(ctx, bucket, id, name))
		}
	}
	if err != nil {
		return last, err
	}
	return version, nil
}

// Pull is ByID, but gets a missing image from the bucket.
func (s *Store) Pull(ctx context.Context, bucket *blob.Bucket, id string) (Image, error) {
	if image, err := s.ByID(id); !needsBuild(err) {
		return image, err
	}
	if err := s.pull(ctx, bucket, id, ""); err != nil {
		return Image{}, err
	}
	return s.ByID(id)
}

// pull points name at the image, unless that is empty.
func (s *Store) pull(ctx context.Context, bucket *blob.Bucket, id, name string) error {
	if !idPattern.MatchString(id) || (name != "" && !namePattern.MatchString(name)) {
		return fmt.Errorf("%w: %q is no image's id, or %q no name", ErrDamaged, id, name)
	}
	d, err := s.openDraft(ctx, "+"+id, func() {})
	if err != nil {
		return err
	}
	defer d.close()
	if _, err := s.manifestByID(id); needsBuild(err) {
		if err := d.download(ctx, bucket, id); err != nil {
			return fmt.Errorf("download image %s: %w", id, err)
		}
	}
	_, err = d.commit(id, name)
	return err
}

// download fills the draft from the user's cache if that has the image, and else from the bucket.
func (d *draft) download(ctx context.Context, bucket *blob.Bucket, id string) error {
	if cache, err := openCache(); err == nil {
		if m, err := cache.manifestByID(id); err == nil {
			return d.copyFrom(ctx, cache, m)
		}
	}
	if err := blob.GetFolder(ctx, bucket, contentKey+id, d.path("")); err != nil {
		return err
	}
	var m manifest
	content, err := readVersioned(d.path(manifestFile), &m)
	if err == nil && contentID(content) != id {
		err = fmt.Errorf("%w: its manifest is another's", ErrDamaged)
	}
	for file, want := range m.Files {
		if err == nil {
			err = checkDigest(d.path(file), want)
		}
	}
	return err
}

func checkDigest(path string, want digest) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, file); err != nil {
		return err
	}
	if hex.EncodeToString(hash.Sum(nil)) != want.SHA256 {
		return fmt.Errorf("%w: %s fails its checksum", ErrDamaged, path)
	}
	return nil
}
