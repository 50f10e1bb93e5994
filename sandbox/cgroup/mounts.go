package cgroup

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// place is a cgroup's folder; top says that nothing above it is visible.
type place struct {
	dir string
	top bool
}

// ownCgroups finds a process's cgroup for each mounted v1 controller, and
// its v2 cgroup under the name "".
func ownCgroups(procDir string) (map[string]place, error) {
	memberships, err := os.ReadFile(filepath.Join(procDir, "cgroup"))
	if err != nil {
		return nil, err
	}
	table, err := os.Open(filepath.Join(procDir, "mountinfo"))
	if err != nil {
		return nil, err
	}
	defer table.Close()
	mounts, err := mountinfo.GetMountsFromReader(table, mountinfo.FSTypeFilter("cgroup", "cgroup2"))
	if err != nil {
		return nil, err
	}
	own := map[string]place{}
	for line := range strings.Lines(string(memberships)) {
		parts := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		if len(parts) != 3 {
			continue
		}
		for controller := range strings.SplitSeq(parts[1], ",") {
			if found, ok := locate(mounts, controller, parts[2]); ok {
				own[controller] = found
			}
		}
	}
	return own, nil
}

// locate maps a cgroup's path to a folder. A container's mount may show only
// a subtree, and a later mount hides an earlier one.
func locate(mounts []*mountinfo.Info, controller, path string) (found place, ok bool) {
	if slices.Contains(strings.Split(path, "/"), "..") {
		return place{}, false // outside this cgroup namespace
	}
	for _, mount := range mounts {
		v2 := mount.FSType == "cgroup2" && controller == ""
		v1 := mount.FSType == "cgroup" && slices.Contains(strings.Split(mount.VFSOptions, ","), controller)
		if !v1 && !v2 {
			continue
		}
		if rest, err := filepath.Rel(mount.Root, path); err == nil && filepath.IsLocal(rest) {
			found, ok = place{dir: filepath.Join(mount.Mountpoint, rest), top: rest == "."}, true
		}
	}
	return found, ok
}
