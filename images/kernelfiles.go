package images

import (
	"embed"
	"io/fs"
)

// Patterns, not the folder: that would take in the tests and leave out __init__.py.
//
//go:embed python/launch.py python/cellblock_kernel/*.py python/cellblock_kernel/*/*.py python/cellblock_kernel/*.json
var embeddedPython embed.FS

// KernelFiles is the Python that runs beside ipykernel, with launch.py at its root.
var KernelFiles = func() fs.FS {
	files, _ := fs.Sub(embeddedPython, "python") // fails only on a malformed name
	return files
}()
