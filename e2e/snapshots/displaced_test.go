package snapshots_test

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

// packedBytes waits until only the template is plain, and adds up all snapshots.
func packedBytes(t *testing.T, g *harness.Gateway) (total int64) {
	t.Helper()
	folder := filepath.Join(g.DataDir, "snapshots")
	harness.Eventually(t, "the snapshots are packed", func() bool {
		plain, _ := filepath.Glob(folder + "/*/plain")
		return len(plain) == 1
	})
	_ = filepath.Walk(folder, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			total += info.Size()
		}
		return nil
	})
	return total
}

func TestACheckpointThatLostItsNameStaysWhileThereIsRoom(t *testing.T) {
	g := harness.Start(t)
	id := g.Session(t, nil)
	path := "/v1/sessions/" + id
	var ids []any
	save := func() (bytes int64) {
		t.Helper()
		point := g.Call(t, "POST", path+"/checkpoints", object{"name": "safe"}).Expect(201).Object()
		ids = append(ids, point["id"])
		return int64(point["bytes"].(float64))
	}
	expectKept := func(want []any) (bytes int64) {
		t.Helper()
		var kept []any
		for _, point := range g.Call(t, "GET", path+"/checkpoints", nil).Object()["checkpoints"].([]any) {
			kept, bytes = append(kept, point.(object)["id"]), bytes+int64(point.(object)["bytes"].(float64))
		}
		if fmt.Sprint(kept) != fmt.Sprint(want) {
			t.Fatalf("the checkpoints are %v, want %v", kept, want)
		}
		return bytes
	}
	restartWith := func(flag string) {
		g.Stop(t)
		g.Args = append(g.Args, flag)
		g.Run(t)
	}

	socket := g.Connect(t, id)
	for _, code := range []string{"import os; noise = os.urandom(64 << 20); n = 1", "noise = os.urandom(64 << 20); n = 2", "del noise; n = 3"} {
		socket.Run(code)
		save()
	}
	expectKept(ids)
	g.Call(t, "GET", path+"/checkpoints", nil).Expect(200, `"name":""`, `"former_name":"safe"`)
	harness.Contains(t, socket.Run("%checkpoints").Stdout, fmt.Sprint(ids[0], " (was 'safe')"))
	socket.Run(fmt.Sprint("%rollback ", ids[0]))
	socket.Expect("n", "1")
	socket.Run("%rollback safe")
	socket.Expect("n", "3")

	packedBytes(t, g)
	config := filepath.Join(t.TempDir(), "cellblock.toml")
	if err := os.WriteFile(config, fmt.Appendf(nil, "[tenants.default]\nstorage = \"%dMiB\"\n", expectKept(ids)>>20-5), 0o600); err != nil {
		t.Fatal(err)
	}
	restartWith("--config=" + config)
	plainBytes := save()
	expectKept(ids[1:])

	restartWith(fmt.Sprintf("--snapshot-quota=%dMiB", (packedBytes(t, g)+plainBytes)>>20-32))
	save()
	expectKept(ids[2:])
}
