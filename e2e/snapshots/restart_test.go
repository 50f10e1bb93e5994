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
		harness.Contains(t, socket.Try("import os; x = 2; os._exit(1)").Error, "back at its last checkpoint")
		socket.Expect(look, "(False, 'kept')")
	})
	t.Run("that keep the kernel from starting", func(t *testing.T) {
		socket, restart := open(t)
		socket.Run("import site; open(site.getusersitepackages() + '/usercustomize.py', 'w').write('import os; os._exit(3)')")
		restart()
		harness.Contains(t, socket.Run("pass").Stderr, "exit code 3", "All are kept")
		socket.Expect(look, "(False, 'kept')")
	})
	t.Run("wherever they are", func(t *testing.T) {
		for _, path := range []string{"/home/user/.cache/model", "/run/lock/mine", "/dev/shm/mine"} {
			id := g.Session(t, nil)
			socket := g.Connect(t, id)
			socket.Run("import os; os.makedirs('" + path + "')")
			g.Call(t, "POST", "/api/kernels/"+id+"/restart", nil).Expect(200)
			socket.Expect("import os; os.path.isdir('"+path+"')", "True")
		}
	})
	t.Run("and the template's speed, if there are none", func(t *testing.T) {
		id := g.Session(t, nil)
		socket := g.Connect(t, id)
		socket.Run("import pandas as pd; pd.DataFrame({'a': [1]}).plot()")
		g.Call(t, "POST", "/api/kernels/"+id+"/restart", nil).Expect(200)
		socket.Expect("get_ipython().kernel.preloaded is not None", "True")
	})
}
