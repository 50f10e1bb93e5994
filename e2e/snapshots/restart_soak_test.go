//go:build soak

package snapshots_test

import (
	"strings"
	"testing"
	"time"

	"github.com/cellblock/cellblock/e2e/harness"
	"github.com/cellblock/cellblock/session"
)

func TestTheNextGatewayFinishesARestart(t *testing.T) {
	g := harness.Start(t, "--auto-checkpoint-after=1h")
	id := g.Session(t, nil)
	socket := g.Dial(t, id, "session_id=lab")
	socket.Run(`import os, site
open('report.txt', 'w').write('kept')
open(site.getusersitepackages() + '/usercustomize.py', 'w').write('import os, time; os.remove(__file__); time.sleep(3)')`)
	socket.Execute("os._exit(1)")
	harness.Eventually(t, "the death is seen", func() bool { return strings.Contains(g.Log(), "a kernel died") })
	time.Sleep(time.Second) // into the slow start; any other moment must work too
	g.Kill()
	g.Run(t)
	g.Connect(t, id).Expect("open('report.txt').read()", "'kept'")
	if e := g.History(t, id)[1]; e.Status != session.StatusError {
		t.Errorf("the cell that died is %s", e.Status)
	}
}

func TestARestartKeepsTheFilesOfAFullDisk(t *testing.T) {
	g := harness.Shared(t)
	id := g.Session(t, object{"limits": object{"disk_bytes": 16 << 20}})
	socket := g.Connect(t, id)
	for range 2 {
		harness.Contains(t, socket.Try("with open('filler', 'ab', 0) as f:\n while True: f.write(b'x' * 4096)").Error, "No space left")
		g.Call(t, "POST", "/api/kernels/"+id+"/restart", nil).Expect(200)
		socket.Expect("import os; 'f' in dir(), os.path.getsize('filler') >> 20", "(False, 15)")
	}
}

func TestARestartTakesTheProfilesPresentLimits(t *testing.T) {
	g := harness.Start(t, "--memory=512MiB")
	following, modest := g.Session(t, nil), g.Session(t, object{"limits": object{"memory_bytes": 512 << 20}})
	const mebibytes = "import os; os.sysconf('SC_PHYS_PAGES') >> 8"
	socket := g.Connect(t, following)
	socket.Run("open('report.txt', 'w').write('kept')\n%checkpoint")
	harness.Contains(t, socket.Try("bytearray(600 << 20)").Error, "a larger --memory, and restart the kernel")
	g.Stop(t)
	g.Args = append(g.Args, "--memory=1GiB")
	g.Run(t)
	socket = g.Connect(t, following)
	harness.Contains(t, socket.Try("bytearray(600 << 20)").Error, "Restart the kernel to raise it to 1 GiB")
	for _, id := range []string{following, modest} {
		g.Call(t, "POST", "/api/kernels/"+id+"/restart", nil).Expect(200)
	}
	g.Connect(t, modest).Expect(mebibytes, "512")
	socket.Expect("open('report.txt').read(), len(bytearray(600 << 20)) >> 20", "('kept', 600)")
	g.Call(t, "GET", "/v1/sessions/"+following, nil).Expect(200, `"memory_bytes":1073741824`)
	socket.Run("%rollback")
	socket.Expect(mebibytes, "512")
	g.Call(t, "GET", "/v1/sessions/"+following, nil).Expect(200, `"memory_bytes":536870912`)
}
