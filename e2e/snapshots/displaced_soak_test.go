//go:build soak

package snapshots_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

func TestCheckpointsThatLostTheirNameNeverFillTheDisk(t *testing.T) {
	g := harness.New(t)
	disk := onSmallDisk(t, g)
	g.Run(t)
	socket := g.Connect(t, g.Session(t, nil))
	const saves = 8 // of which the disk has room for about four
	for range saves {
		socket.Run("import os; noise = os.urandom(100 << 20)\n%checkpoint safe")
		harness.Eventually(t, "the snapshot is packed", func() bool {
			plain, _ := filepath.Glob(disk + "/snapshots/*/plain")
			return len(plain) == 1
		})
	}
	if kept := strings.Count(socket.Run("%checkpoints").Stdout, "(was 'safe')"); kept == 0 || kept == saves-1 {
		t.Errorf("%d earlier checkpoints are kept", kept)
	}
	socket.Run("noise = bytes(range(256)) * (300 << 12)\n%checkpoint large") // more than is free
}
