package kernelstest

import (
	"io/fs"

	"github.com/cellblock/cellblock/images"
)

// oneImage has the fake kernel's image under every name.
type oneImage struct{}

var image = images.Image{
	ID: "fake", Name: images.Default, Extension: true, TracksVariables: true,
	Kernel: images.Kernelspec{Argv: []string{"fake"}, Language: "fake"},
}

func (oneImage) Get(string) (images.Image, error)              { return image, nil }
func (oneImage) ByID(string) (images.Image, error)             { return image, nil }
func (oneImage) List() ([]images.Image, error)                 { return []images.Image{image}, nil }
func (oneImage) Resource(images.Image, string) ([]byte, error) { return nil, fs.ErrNotExist }
