//go:build soak

package files

import (
	"testing"

	"github.com/cellblock/cellblock/client"
)

func TestAWatchTellsOfWhatItMisses(t *testing.T) {
	b := newBox(t, nil)
	w := b.watch("", client.WatchOptions{Recursive: true})
	// The worker stands still, and then finds more than it can hold.
	b.shell(`worker=$(grep -la 'file[s].{' /proc/[0-9]*/cmdline | cut -d/ -f3); kill -STOP $worker
		exec 3>a 4>b; for ((i = 0; i < 25000; i++)); do echo >&3; echo >&4; done; mkdir late; kill -CONT $worker`)
	w.skipTo("overflow ")
	b.shell("touch late/seen")
	w.skipTo("create late/seen")
}
