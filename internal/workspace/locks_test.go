package workspace

import (
	"strings"
	"testing"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

func TestAMountWithLocalLocksIsFound(t *testing.T) {
	const table = `40 1 0:51 / /good rw - nfs4 server:/a rw,vers=4.2,local_lock=none
41 1 0:52 / /old rw shared:4 - nfs server:/b rw,vers=3,nolock,local_lock=all
42 1 0:5 / /nolock rw - nfs4 server:/c rw,local_lock=posix
`
	mounts, err := mountinfo.GetMountsFromReader(strings.NewReader(table), nil)
	if err != nil {
		t.Fatal(err)
	}
	for minor, want := range map[uint32]string{51: "", 52: "nolock", 5: "local_lock=posix", 53: ""} {
		if got := localLockOption(mounts, unix.Mkdev(0, minor)); got != want {
			t.Errorf("device 0:%d has %q, want %q", minor, got, want)
		}
	}
}
