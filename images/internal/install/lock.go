package install

import (
	"encoding/json"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/cellblock/cellblock/images/internal/debian"
)

const npmModules = "usr/local/lib/node_modules"

// Lock reads each package manager's records in the tree: the exact versions, by manager and
// package. It covers the base and what set-up commands installed.
func (w *Installer) Lock() map[string]map[string]string {
	lock := map[string]map[string]string{"conda": w.condaVersions(), "pip": w.pipVersions(), "npm": {}}
	if _, err := readFile(w.Tree, statusFile); err == nil {
		lock["apt"], _ = debian.InstalledVersions(w.Tree) // fails only if there are none
	}
	w.addNpmVersions(lock["npm"], npmModules, "", 0)
	maps.DeleteFunc(lock, func(_ string, versions map[string]string) bool { return len(versions) == 0 })
	return lock
}

// names lists a folder, which need not exist.
func (w *Installer) names(dir string) []string {
	entries, _ := fs.ReadDir(w.Tree, dir)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// condaVersions gives VERSION=BUILD, from records named NAME-VERSION-BUILD.json.
func (w *Installer) condaVersions() map[string]string {
	versions := map[string]string{}
	for _, file := range w.names(w.Prefixes()[0] + "/conda-meta") {
		record, ok := strings.CutSuffix(file, ".json")
		parts := strings.Split(record, "-")
		if n := len(parts) - 2; ok && n > 0 {
			versions[strings.Join(parts[:n], "-")] = parts[n] + "=" + parts[n+1]
		}
	}
	return versions
}

func (w *Installer) pipVersions() map[string]string {
	versions := map[string]string{}
	for _, library := range slices.Backward(w.pythonLibraries()) {
		for _, site := range []string{library + "/site-packages/", library + "/dist-packages/"} {
			for _, file := range w.names(site) {
				record, ok := strings.CutSuffix(file, ".dist-info")
				if !ok {
					continue
				}
				installer, _ := readFile(w.Tree, site+file+"/INSTALLER")
				name, version, _ := strings.Cut(record, "-")
				if slices.Contains([]string{"pip", "uv"}, strings.TrimSpace(string(installer))) {
					versions[strings.ReplaceAll(strings.ToLower(name), "_", "-")] = version
				}
			}
		}
	}
	return versions
}

// addNpmVersions names a dependency by its way there, as in "a>b".
func (w *Installer) addNpmVersions(versions map[string]string, dir, way string, depth int) {
	const maxDepth = 20
	entries, _ := fs.ReadDir(w.Tree, dir)
	for _, entry := range entries {
		name, folder := entry.Name(), dir+"/"+entry.Name()
		if !entry.IsDir() || depth > maxDepth {
			continue
		}
		if strings.HasPrefix(name, "@") {
			w.addNpmVersions(versions, folder, way+name+"/", depth+1)
			continue
		}
		var record struct{ Version string }
		if text, err := readFile(w.Tree, folder+"/package.json"); err == nil && json.Unmarshal(text, &record) == nil {
			versions[way+name] = record.Version[:min(len(record.Version), 256)]
			if info, err := w.Tree.Lstat(folder + "/node_modules"); err == nil && info.IsDir() {
				w.addNpmVersions(versions, folder+"/node_modules", way+name+">", depth+1)
			}
		}
	}
}
