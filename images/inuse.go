package images

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/cellblock/cellblock/sandbox"
)

// InUse returns the ids of the images that a data folder's sandboxes and snapshots need.
// It reads their files, because their stores may be open in a gateway.
func InUse(dataDir string) (map[string]bool, error) { return usedIn(dataDir, true) }

func usedIn(dataDir string, byTemplatesToo bool) (map[string]bool, error) {
	used := map[string]bool{}
	scan := func(folder, file string, imageOf func([]byte) (string, error)) error {
		entries, err := os.ReadDir(filepath.Join(dataDir, folder))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		for _, entry := range entries {
			if !entry.IsDir() || strings.HasPrefix(entry.Name(), ".") {
				continue
			}
			path := filepath.Join(dataDir, folder, entry.Name(), file)
			text, err := os.ReadFile(path)
			if errors.Is(err, fs.ErrNotExist) {
				continue
			}
			var id string
			if err == nil {
				id, err = imageOf(text)
			}
			if err != nil {
				return fmt.Errorf("no image's files were deleted, because %s may need one: %w", path, err)
			}
			used[id] = true
		}
		return nil
	}
	// A session that falls asleep or wakes meanwhile has its new form before it loses the old.
	return used, errors.Join(
		scan("sandboxes", "sandbox.json", imageOfSandbox),
		scan("snapshots", "manifest", func(text []byte) (string, error) { return imageOfSnapshot(text, byTemplatesToo) }),
		scan("sandboxes", "sandbox.json", imageOfSandbox))
}

func imageOfSandbox(text []byte) (string, error) {
	var record struct{ Spec sandbox.Spec }
	err := json.Unmarshal(text, &record)
	if err == nil && record.Spec.RootFS == "" {
		err = errors.New("it names no image")
	}
	return IDOfRootFS(record.Spec.RootFS), err
}

func imageOfSnapshot(text []byte, ofTemplatesToo bool) (string, error) {
	_, body, _ := bytes.Cut(text, []byte("\n")) // after the checksum
	var manifest struct{ Meta []byte }
	var meta struct {
		Image      string
		IsTemplate bool `json:"is_template"`
	}
	err := errors.Join(json.Unmarshal(body, &manifest), json.Unmarshal(manifest.Meta, &meta))
	if err == nil && meta.Image == "" {
		err = errors.New("it names no image")
	}
	if meta.IsTemplate && !ofTemplatesToo {
		return "", err
	}
	return meta.Image, err
}
