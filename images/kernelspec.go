package images

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
)

const (
	maxKernelspecFileBytes = 1 << 20
	maxLogos               = 16
)

// addKernelspec describes in image the kernel whose spec is in dir of a built root, and adds
// its logos to the draft.
func addKernelspec(ctx context.Context, d *draft, image *Image, root fs.FS, dir string) error {
	spec, err := readSmallFile(root, path.Join(dir, "kernel.json"))
	if err != nil {
		return err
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

	logos, err := fs.Glob(root, path.Join(dir, "logo-*"))
	if err != nil {
		return err
	}
	for _, logo := range logos[:min(len(logos), maxLogos)] {
		content, err := readSmallFile(root, logo)
		if err != nil {
			return err
		}
		name := path.Base(logo)
		if err := d.add(ctx, path.Join(resourcesDir, name), bytes.NewReader(content)); err != nil {
			return err
		}
		image.Resources = append(image.Resources, name)
	}
	return nil
}

func readSmallFile(root fs.FS, name string) ([]byte, error) {
	info, err := fs.Stat(root, name)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > maxKernelspecFileBytes {
		return nil, fmt.Errorf("%s is not a regular file of at most %d bytes", name, maxKernelspecFileBytes)
	}
	return fs.ReadFile(root, name)
}
