package snapshots_test

import (
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

func TestARestartKeepsFiles(t *testing.T) {
	g := harness.Start(t, "--auto-checkpoint-after=1h")
	open := func(t *testing.T) (socket *harness.Socket, restart func()) {
		id := g.Session(t, nil)
		socket = g.Connect(t, id)
		socket.Run("x = 1; open('report.txt', 'w').write('kept')")
		return socket, func() { g.Call(t, "POST", "/api/kernels/"+id+"/restart", nil).Expect(200) }
	}
	const look = "'x' in dir(), open('report.txt').read()"

	t.Run("through a crash that follows at once", func(t *testing.T) {
		socket, restart := open(t)
		restart()
		harness.Contains(t, socket.Try("import os; os.remove('report.txt'); os._exit(1)").Error, "back at its last checkpoint")
		socket.Expect(look, "(False, 'kept')")
	})
	t.Run("in a checkpoint, if they keep the kernel from starting", func(t *testing.T) {
		socket, restart := open(t)
		socket.Run("import site; open(site.getusersitepackages() + '/usercustomize.py', 'w').write('import os; os._exit(3)')")
		socket.Run("%checkpoint mine")
		restart()
		harness.Contains(t, socket.Run("import os; assert not os.listdir()").Stderr, "exit code 3", "%rollback before-restart")
		socket.Run("%rollback before-restart")
		socket.Expect(look, "(True, 'kept')")
	})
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
