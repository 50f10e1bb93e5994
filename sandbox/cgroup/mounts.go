package cgroup

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// place is a cgroup's folder; top says that nothing above it is visible.
type place struct {
	dir string
	top bool
}

var unescapeMountPath = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace

// ownCgroups finds a process's cgroup for each mounted v1 controller, and
// its v2 cgroup under the name "".
func ownCgroups(procDir string) (map[string]place, error) {
	memberships, err := os.ReadFile(filepath.Join(procDir, "cgroup"))
	if err != nil {
		return nil, err
	}
	mounts, err := os.ReadFile(filepath.Join(procDir, "mountinfo"))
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
			if found, ok := locate(string(mounts), controller, parts[2]); ok {
				own[controller] = found
			}
		}
	}
	return own, nil
}

// locate maps a cgroup's path to a folder. A container's mount may show only
// a subtree, and a later mount hides an earlier one.
func locate(mountinfo, controller, path string) (found place, ok bool) {
	if slices.Contains(strings.Split(path, "/"), "..") {
		return place{}, false // outside this cgroup namespace
	}
	for line := range strings.Lines(mountinfo) {
		before, after, _ := strings.Cut(line, " - ")
		mount, filesystem := strings.Fields(before), strings.Fields(after)
		if len(mount) < 5 || len(filesystem) < 3 {
			continue
		}
		v2 := controller == "" && filesystem[0] == "cgroup2"
		v1 := filesystem[0] == "cgroup" && slices.Contains(strings.Split(filesystem[2], ","), controller)
		if !v1 && !v2 {
			continue
		}
		if rest, err := filepath.Rel(unescapeMountPath(mount[3]), path); err == nil && filepath.IsLocal(rest) {
			found, ok = place{dir: filepath.Join(unescapeMountPath(mount[4]), rest), top: rest == "."}, true
		}
	}
	return found, ok
}
