package server

import (
	"bytes"
	"fmt"
	"os"
)

// hostMemory measures this machine's memory, and gives zeros if it can't.
func hostMemory() (available, total int64) {
	meminfo, _ := os.ReadFile("/proc/meminfo")
	return kilobytes(meminfo, "MemAvailable:") << 10, kilobytes(meminfo, "MemTotal:") << 10
}

func kilobytes(meminfo []byte, field string) (count int64) {
	_, rest, _ := bytes.Cut(meminfo, []byte(field))
	_, _ = fmt.Sscan(string(rest[:min(len(rest), 32)]), &count)
	return count
}
