package install

import (
	"context"
	"encoding/json"
	"io/fs"
	"slices"
	"strings"

	"github.com/cellblock/cellblock/images/internal/debian"
)

const npmModules = "usr/local/lib/node_modules"

// These hold for each package manager.
const (
	// maxListBytes keeps a manifest small. An entry counts for entryBytes beside its text.
	maxListBytes = 512 << 10
	entryBytes   = 16
	// maxSearchBytes bounds what is read, which links can make endless. A name counts for nameBytes.
	maxSearchBytes = 256 << 20
	nameBytes      = 1 << 10
	// maxRecordBytes is for one package's file.
	maxRecordBytes = 1 << 20
)

// Lock reads each package manager's records in the tree: the exact versions, by manager and
// package. It covers the base and what set-up commands installed. It leaves out a manager whose
// records are over the bounds, and all once ctx has ended.
func (w *Installer) Lock(ctx context.Context) map[string]map[string]string {
	lock := map[string]map[string]string{}
	for manager, find := range map[string]func(*search){
		"apt": (*search).apt, "conda": (*search).conda, "pip": (*search).pip, "npm": func(s *search) { s.npm(npmModules, "", 0) },
	} {
		s := &search{Installer: w, ctx: ctx, versions: map[string]string{}}
		if find(s); len(s.versions) > 0 && !s.isOver() {
			lock[manager] = s.versions
		}
	}
	return lock
}

// A search is for one manager's packages. Once it is over, it sees no more files.
type search struct {
	*Installer
	ctx                  context.Context
	versions             map[string]string
	listBytes, readBytes int64
}

func (s *search) isOver() bool {
	return s.listBytes > maxListBytes || s.readBytes > maxSearchBytes || s.ctx.Err() != nil
}

func (s *search) add(name, version string) {
	if s.listBytes += int64(entryBytes + len(name) + len(version)); s.listBytes <= maxListBytes {
		s.versions[name] = version
	}
}

// list gives a folder's entries. It need not exist.
func (s *search) list(dir string) []fs.DirEntry {
	if s.isOver() {
		return nil
	}
	entries, _ := fs.ReadDir(s.Tree, dir)
	s.readBytes += nameBytes * int64(len(entries))
	return entries
}

// read gives nothing of a file that is missing or too large.
func (s *search) read(name string) []byte {
	if s.isOver() {
		return nil
	}
	if info, err := fs.Stat(s.Tree, name); err != nil || info.Size() > maxRecordBytes {
		return nil
	}
	text, _ := fs.ReadFile(s.Tree, name)
	s.readBytes += int64(len(text))
	return text
}

func (s *search) apt() {
	if _, err := readFile(s.Tree, statusFile); err != nil {
		return
	}
	versions, _ := debian.InstalledVersions(s.Tree) // fails only if there are none
	for name, version := range versions {
		s.add(name, version)
	}
}

// conda gives VERSION=BUILD, from records named NAME-VERSION-BUILD.json.
func (s *search) conda() {
	for _, file := range s.list(s.Prefixes()[0] + "/conda-meta") {
		record, ok := strings.CutSuffix(file.Name(), ".json")
		parts := strings.Split(record, "-")
		if n := len(parts) - 2; ok && n > 0 {
			s.add(strings.Join(parts[:n], "-"), parts[n]+"="+parts[n+1])
		}
	}
}

func (s *search) pip() {
	for _, library := range slices.Backward(s.pythonLibraries()) {
		for _, site := range []string{library + "/site-packages/", library + "/dist-packages/"} {
			for _, file := range s.list(site) {
				record, ok := strings.CutSuffix(file.Name(), ".dist-info")
				if !ok || s.isOver() {
					continue
				}
				name, version, _ := strings.Cut(record, "-")
				if installer := strings.TrimSpace(string(s.read(site + file.Name() + "/INSTALLER"))); installer == "pip" || installer == "uv" {
					s.add(strings.ReplaceAll(strings.ToLower(name), "_", "-"), version)
				}
			}
		}
	}
}

// npm names a dependency by its way there, as in "a>b".
func (s *search) npm(dir, way string, depth int) {
	const maxDepth = 20
	for _, entry := range s.list(dir) {
		name, folder := entry.Name(), dir+"/"+entry.Name()
		if !entry.IsDir() || depth > maxDepth {
			continue
		}
		if strings.HasPrefix(name, "@") {
			s.npm(folder, way+name+"/", depth+1)
			continue
		}
		var record struct{ Version string }
		if json.Unmarshal(s.read(folder+"/package.json"), &record) == nil {
			s.add(way+name, strings.Clone(record.Version[:min(len(record.Version), 256)]))
			if info, err := s.Tree.Lstat(folder + "/node_modules"); err == nil && info.IsDir() {
				s.npm(folder+"/node_modules", way+name+">", depth+1)
			}
		}
	}
}
