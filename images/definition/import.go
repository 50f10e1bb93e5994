package definition

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// Import returns the definition of an image that is a copy of something that exists: a conda
// environment's folder, an OCI layout's folder, an archive of `docker save`, or an OCI image in
// the form that Base takes.
func Import(source string) (Definition, error) {
	for _, form := range []string{RegistryBase, LayoutBase, ArchiveBase} {
		if place, ok := strings.CutPrefix(source, form); ok {
			title, _, _ := strings.Cut(strings.ReplaceAll(path.Base(place), "@", ":"), ":")
			return Definition{Name: NameFrom(strings.TrimSuffix(strings.TrimSuffix(title, ".gz"), ".tar")), Base: source}, nil
		}
	}
	place, err := filepath.Abs(source)
	if err != nil {
		return Definition{}, err
	}
	has := func(name string) bool {
		_, err := os.Stat(filepath.Join(place, name))
		return err == nil
	}
	switch info, err := os.Stat(place); {
	case err != nil:
		return Definition{}, fmt.Errorf("%w (an image in a registry starts with %s)", err, RegistryBase)
	case !info.IsDir():
		return Import(ArchiveBase + place)
	case has("oci-layout"):
		return Import(LayoutBase + place)
	case has("conda-meta"):
		return importConda(place)
	}
	return Definition{}, fmt.Errorf("%s has neither conda-meta nor oci-layout, so it is no conda environment and no OCI layout", place)
}

// importConda keeps the environment at its path, which conda has written into many of its files.
func importConda(prefix string) (Definition, error) {
	top, _, _ := strings.Cut(prefix[1:], "/")
	if slices.Contains([]string{"", "workspace", "dev", "proc", "sys"}, top) {
		return Definition{}, fmt.Errorf("a sandbox has its own /%s; build from the environment's `conda env export` instead", top)
	}
	d := Definition{
		Name: NameFrom(path.Base(prefix)), Base: Debian, Source: os.DirFS("/"), Env: map[string]string{"CONDA_PREFIX": prefix},
	}
	entries, err := os.ReadDir(prefix)
	for _, entry := range entries {
		// A base environment also holds conda's downloads, its settings and the other environments.
		name := path.Join(prefix, entry.Name())
		if _, err := os.Stat(name); err == nil && !slices.Contains([]string{"pkgs", "envs", ".condarc", ".mambarc"}, entry.Name()) {
			d.Files = append(d.Files, File{From: name[1:], To: name})
		}
	}
	return d, err
}
