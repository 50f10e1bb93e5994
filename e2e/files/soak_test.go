//go:build soak

package files

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"
)

func peakMemory(t *testing.T, pid int) (kib int) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	must(t, err)
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	_, err = fmt.Sscan(rest, &kib)
	must(t, err)
	return kib
}

func TestGigabyteInConstantMemory(t *testing.T) {
	const size = 1 << 30
	b, want := newBox(t, object{"limits": object{"disk_bytes": 2 * size}}), digest(t, noise(size))
	// The peak so far is the template's and not the transfer's, so reset it.
	must(t, os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", b.g.PID()), []byte("5"), 0))
	before, began := peakMemory(t, b.g.PID()), time.Now()
	b.call("PUT", file("big"), noise(size)).Expect(200)
	uploaded := time.Now()
	equal(t, digest(t, b.open("GET", file("big"), "")), want)
	grown := peakMemory(t, b.g.PID()) - before
	t.Logf("up in %s, down in %s; the gateway's peak grew from %d KiB by %d KiB", uploaded.Sub(began), time.Since(uploaded), before, grown)
	if grown > 128<<10 {
		t.Fatal("the gateway's memory grew with the file")
	}
}
