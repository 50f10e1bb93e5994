package cgroup

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// MemoryCeiling is the lowest memory limit on the caller's cgroup and those above
// it, as a container or a systemd unit sets it. It is 0 if there is none.
func MemoryCeiling() int64 { return memoryCeiling("/proc/self") }

func memoryCeiling(procDir string) (lowest int64) {
	own, _ := ownCgroups(procDir) // without cgroups there is no limit
	start, isV1 := own[Memory]
	file := "memory.limit_in_bytes"
	if !isV1 {
		start, file = own[""], "memory.max"
	}
	for dir := start.dir; len(dir) > 1; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "cgroup.procs")); err != nil {
			break // above the mount
		}
		text, _ := os.ReadFile(filepath.Join(dir, file)) // a root has none
		// For no limit, v2 says "max" and v1 gives nearly the largest number.
		if limit, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil && limit < 1<<62 && (lowest == 0 || limit < lowest) {
			lowest = limit
		}
	}
	return lowest
}
