package images

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/cellblock/cellblock/images/definition"
	"github.com/cellblock/cellblock/images/internal/install"
)

// maxKernelspecs are looked at in each folder.
const maxKernelspecs = 256

// kernelspecs maps each kernelspec's name to its folder in an image.
type kernelspecs map[string]string

func (k kernelspecs) names() []string { return slices.Sorted(maps.Keys(k)) }

// findKernelspecs looks where Jupyter would. Of two with one name, conda's wins.
func findKernelspecs(w *install.Installer) kernelspecs {
	found := kernelspecs{}
	for _, prefix := range slices.Concat(w.Prefixes(), []string{"home/user/.local", "home/jovyan/.local"}) {
		dir := prefix + "/share/jupyter/kernels"
		entries, _ := fs.ReadDir(w.Tree, dir) // most prefixes have none
		for _, entry := range entries[:min(len(entries), maxKernelspecs)] {
			name, folder := strings.ToLower(entry.Name()), dir+"/"+entry.Name()
			if found[name] == "" && w.Tree.Has(folder+"/kernel.json") {
				found[name] = folder
			}
		}
	}
	return found
}

// chooseKernel returns the name of the image's kernelspec, or "" if there is none. Unless the
// definition names one, a kernel that this build installed comes before the base's, and then
// Python before the others.
func chooseKernel(wanted, ofBase string, before, now kernelspecs) (string, error) {
	if wanted = strings.ToLower(wanted); wanted != "" {
		if now[wanted] == "" {
			return "", fmt.Errorf("the image has no kernelspec named %q; it has %q", wanted, now.names())
		}
		return wanted, nil
	}
	added := maps.Clone(now)
	maps.DeleteFunc(added, func(name, folder string) bool { return before[name] == folder })
	if len(added) > 0 {
		now = added
	} else if now[ofBase] != "" {
		return ofBase, nil
	}
	switch names := now.names(); {
	case len(names) == 0:
		return "", nil
	case len(names) == 1:
		return names[0], nil
	case now[Default] != "":
		return Default, nil
	default:
		return "", fmt.Errorf("the image has the kernels %q; choose one with the key kernel or --kernel", names)
	}
}

// describeSessions gives an image its definition's settings for sessions, or else its base's.
func describeSessions(def definition.Definition, image *Image, base Image) {
	image.WorkDir, image.Start, image.Ready = cmp.Or(def.WorkDir, base.WorkDir), def.Start, def.Ready
	if def.Start == "" { // the base's check is of the base's server
		image.Start, image.Ready = base.Start, cmp.Or(def.Ready, base.Ready)
	}
	if cmp.Or(def.User, base.User) == definition.Root {
		image.User = definition.Root
	}
}

// describeKernel fills in all that an image says about its kernel.
func describeKernel(ctx context.Context, def definition.Definition, d *draft, w *install.Installer, image *Image, base Image, inBase kernelspecs) error {
	now := findKernelspecs(w)
	keepsBase := base.Kernel.Argv != nil && def.Kernelspec == nil && def.Kernel == "" && maps.Equal(inBase, now)
	if def.Kernelspec == nil || def.Kernel != "" {
		name, err := chooseKernel(def.Kernel, base.KernelspecName, inBase, now)
		if keepsBase && base.KernelspecName == "" && !base.Extension {
			name, err = "", nil // the base's kernel has no kernel.json
		}
		if err != nil {
			return err
		}
		if image.KernelspecName = name; name != "" {
			w.Display.Step("Using the kernelspec %q of %q", name, now.names())
			if err := addKernelspec(ctx, d, image, w.Tree, now[name]); err != nil {
				return fmt.Errorf("read the kernelspec %q: %w", name, err)
			}
		}
	}
	if keepsBase {
		image.Kernel, image.Preload = base.Kernel, base.Preload
		image.NoTemplate, image.TracksVariables = base.NoTemplate, base.TracksVariables
	}
	if k := def.Kernelspec; k != nil {
		image.Kernel.Argv, image.Kernel.Language = k.Argv, k.Language
		image.Kernel.InterruptMode = cmp.Or(k.InterruptMode, "signal")
	}
	if !image.HasKernel() {
		w.Display.Step("The image has no Jupyter kernel, so its sessions serve only commands, files and ports. To run cells, add one, such as ipykernel")
	}
	image.Extension = ipykernelOption(image.Kernel.Argv) >= 0
	image.TracksVariables = image.TracksVariables || def.TracksVariables
	image.Kernel.DisplayName = cmp.Or(def.DisplayName, def.Name)
	if def.Preload != nil {
		image.Preload = def.Preload
	} else if !keepsBase && image.Extension {
		image.Preload = defaultPreload
	}
	if def.Template != nil {
		image.NoTemplate = !*def.Template
	}
	if def.Tuning != nil {
		image.Kernel.Env = maps.Collect(maps.All(image.Kernel.Env))
		if delete(image.Kernel.Env, tuningVariable); !*def.Tuning {
			image.Kernel.Env[tuningVariable] = "off"
		}
	}
	return nil
}
