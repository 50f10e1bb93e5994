package images

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
)

const (
	// A manifest indents kernel.json's metadata, which so grows to its size times its depth.
	maxKernelJSONBytes = 64 << 10
	maxKernelJSONDepth = 16

	maxLogoBytes = 1 << 20
	maxLogos     = 16
)

// addKernelspec describes in image the kernel whose spec is in dir of a built root, and adds
// its logos to the draft.
func addKernelspec(ctx context.Context, d *draft, image *Image, root fs.FS, dir string) error {
	spec, err := readSmallFile(root, path.Join(dir, "kernel.json"), maxKernelJSONBytes)
	if err != nil {
		return err
	}
	if isDeeperThan(spec, maxKernelJSONDepth) {
		return fmt.Errorf("kernel.json is nested more than %d deep", maxKernelJSONDepth)
	}
	if err := json.Unmarshal(spec, &image.Kernel); err != nil {
		return fmt.Errorf("kernel.json: %w", err)
	}
	if len(image.Kernel.Argv) == 0 {
		return errors.New("kernel.json has no argv")
	}
	if image.Kernel.InterruptMode == "" {
		image.Kernel.InterruptMode = "signal"
	}
	image.Extension = ipykernelOption(image.Kernel.Argv) >= 0

	logos, err := fs.ReadDir(root, dir) // not Glob, since dir may hold wildcards
	if err != nil {
		return err
	}
	logos = slices.DeleteFunc(logos, func(e fs.DirEntry) bool { return !strings.HasPrefix(e.Name(), "logo-") })
	for _, logo := range logos[:min(len(logos), maxLogos)] {
		name := logo.Name()
		content, err := readSmallFile(root, path.Join(dir, name), maxLogoBytes)
		if err != nil {
			return err
		}
		if err := d.add(ctx, path.Join(resourcesDir, name), bytes.NewReader(content)); err != nil {
			return err
		}
		image.Resources = append(image.Resources, name)
	}
	return nil
}

// isDeeperThan leaves errors of syntax to the decoding that follows.
func isDeeperThan(text []byte, most int) bool {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber() // or a number out of range would end the look early
	for depth := 0; depth <= most; {
		token, err := decoder.Token()
		switch {
		case err != nil:
			return false
		case token == json.Delim('{') || token == json.Delim('['):
			depth++
		case token == json.Delim('}') || token == json.Delim(']'):
			depth--
		}
	}
	return true
}

func readSmallFile(root fs.FS, name string, maxBytes int64) ([]byte, error) {
	info, err := fs.Stat(root, name)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > maxBytes {
		return nil, fmt.Errorf("%s is not a regular file of at most %d bytes", name, maxBytes)
	}
	return fs.ReadFile(root, name)
}
