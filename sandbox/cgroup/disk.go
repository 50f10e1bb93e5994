package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// DiskOf gives the "major:minor" of the whole disk that holds path.
func DiskOf(path string) (string, error) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return "", err
	}
	device, err := filepath.EvalSymlinks(fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(stat.Dev), unix.Minor(stat.Dev)))
	if err != nil {
		return "", fmt.Errorf("%s is not on a block device of its own", path)
	}
	if _, err := os.Stat(filepath.Join(device, "partition")); err == nil {
		device = filepath.Dir(device)
	}
	number, err := os.ReadFile(filepath.Join(device, "dev"))
	return strings.TrimSpace(string(number)), err
}

// SetDiskRate limits reads, and writes, of one disk; 0 lifts the limit.
func (g Group) SetDiskRate(disk string, bytesPerSecond int64) error {
	rate := strconv.FormatInt(bytesPerSecond, 10)
	if !g.Unified {
		return errors.Join(
			g.set(Disk, "blkio.throttle.read_bps_device", disk+" "+rate),
			g.set(Disk, "blkio.throttle.write_bps_device", disk+" "+rate))
	}
	if bytesPerSecond == 0 {
		rate = "max"
	}
	return g.set(Disk, "io.max", disk+" rbps="+rate+" wbps="+rate)
}

// DiskBytes is what the group has read from and written to disks.
func (g Group) DiskBytes() (total int64, err error) {
	if !g.Unified {
		return g.sum(Disk, "blkio.throttle.io_service_bytes", "Total")
	}
	text, err := g.read(Disk, "io.stat")
	for field := range strings.FieldsSeq(text) {
		if key, value, _ := strings.Cut(field, "="); key == "rbytes" || key == "wbytes" {
			n, failure := strconv.ParseInt(value, 10, 64)
			total, err = total+n, errors.Join(err, failure)
		}
	}
	return total, err
}
