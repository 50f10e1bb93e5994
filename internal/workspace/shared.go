package workspace

import (
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"

	"github.com/cellblock/cellblock/internal/refusal"
)

var errOff = refusal.New(ErrInvalid, "this cluster has no named workspaces: its nodes need --workspace-dir, a folder that they all mount")

// reread learns what other gateways have made or deleted, of one name or of "*".
func (s *Store) reread(tenant, name string) {
	if !s.options.IsShared || (name != "*" && !validName.MatchString(name)) {
		return
	}
	folder, found := s.home(record{Tenant: tenant}), map[string]bool{}
	paths, _ := fs.Glob(os.DirFS(folder), path.Join(name, recordFile)) // the pattern is valid
	for _, file := range paths {
		found[path.Dir(file)] = true
		if r, err := readRecord(filepath.Join(folder, file)); err == nil {
			s.add(r).measureSoon()
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.tenants[tenant], func(known string, _ *Workspace) bool { return (name == "*" || known == name) && !found[known] })
}
