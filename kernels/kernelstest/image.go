package kernelstest

import (
	"io/fs"

	"github.com/cellblock/cellblock/images"
)

// oneImage has the fake kernel's image, as the default.
type oneImage struct{}

var image = images.Image{
	ID: "fake", Name: images.Default, Extension: true, TracksVariables: true,
	Kernel: images.Kernelspec{Argv: []string{"fake"}, Language: "fake"},
}

func (oneImage) Get(name string) (images.Image, error) {
	if name != image.Name {
		return images.Image{}, images.ErrNotFound
	}
	return image, nil
}

func (oneImage) ByID(string) (images.Image, error)             { return image, nil }
func (oneImage) List() ([]images.Image, error)                 { return []images.Image{image}, nil }
func (oneImage) Resource(images.Image, string) ([]byte, error) { return nil, fs.ErrNotExist }
