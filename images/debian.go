package images

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"runtime"

	"github.com/cellblock/cellblock/images/internal/debian"
	"github.com/cellblock/cellblock/images/internal/progress"
)

// debianDefinition is an image made of Debian's packages.
type debianDefinition struct {
	Name          string
	Recipe        debian.Recipe
	KernelspecDir string // in the root
	Env           map[string]string
	Preload       []string
}

func (def debianDefinition) imageName() string { return def.Name }

func (def debianDefinition) key() (string, error) {
	inputs, err := json.Marshal([]any{formatVersion, runtime.GOARCH, def, def.Recipe.Inputs()})
	return contentID(inputs), err
}

func (def debianDefinition) build(ctx context.Context, d *draft, display *progress.Display) (Image, error) {
	if err := debian.CheckHost(); err != nil {
		return Image{}, err
	}
	tree, remove, err := newRecordedTree(d.lock.Name()+".scratch", display)
	if err != nil {
		return Image{}, err
	}
	defer remove()
	if err := tree.Build(ctx, def.Recipe, display); err != nil {
		return Image{}, err
	}

	display.Step("Storing the image")
	root, err := os.OpenRoot(tree.Root())
	if err != nil {
		return Image{}, err
	}
	defer root.Close()
	image := Image{Name: def.Name, Env: def.Env, Preload: def.Preload, Lock: Lock{}}
	if image.Lock["apt"], err = debian.InstalledVersions(root.FS()); err != nil {
		return Image{}, fmt.Errorf("list the packages: %w", err)
	}
	if err := addKernelspec(ctx, d, &image, root.FS(), def.KernelspecDir); err != nil {
		return Image{}, fmt.Errorf("read the kernelspec: %w", err)
	}
	packed, err := os.Open(tree.Packed())
	if err != nil {
		return Image{}, err
	}
	defer packed.Close()
	return image, d.add(ctx, rootFSFile, packed)
}

// newRecordedTree makes a scratch tree with a symbolic link to it at record, by which the next
// build finds and removes it if this one is killed.
func newRecordedTree(record string, display *progress.Display) (tree debian.Tree, remove func(), err error) {
	remove = func() {
		dir, err := os.Readlink(record)
		if err != nil {
			return
		}
		if err := (debian.Tree{Dir: dir}).Remove(); err != nil {
			display.Step("Could not remove the scratch folder %s: %v", dir, err)
		}
		_ = os.Remove(record) // a failure shows when the next link is made
	}
	remove()
	if tree, err = debian.NewTree(); err != nil {
		return tree, nil, err
	}
	if err := os.Symlink(tree.Dir, record); err != nil {
		_ = tree.Remove() // still empty
		return tree, nil, err
	}
	return tree, remove, nil
}
