package snapshots_test

import (
	"fmt"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

// killSandbox takes all of the memory in one system call, which nothing can stop.
const killSandbox = "import os; os.posix_fallocate(os.memfd_create('hog'), 0, 2 << 30)"

func TestACrashTakesBackNoFile(t *testing.T) {
	g := harness.Shared(t)
	id := g.Session(t, nil)
	socket, route := g.Connect(t, id), "/v1/sessions/"+id
	start := func(command string) string {
		return fmt.Sprint(g.Call(t, "POST", route+"/commands", object{"command": command, "background": true}).Expect(202).Object()["id"])
	}
	server, stopped := start("sleep 1000"), start("sleep 2000")
	socket.Run(`import os, sqlite3, numpy as np
x = 1
log = open('log.txt', 'a', 1); log.write('before\n')
db = sqlite3.connect('a.db', autocommit=True); db.execute('create table t (n)')
mapped = np.memmap('mapped', 'u1', 'w+', shape=8)
open('deleted', 'w').close()`)
	socket.Run("%checkpoint")
	g.Call(t, "POST", route+"/commands/"+stopped+"/signal", nil).Expect(204)
	late := start("sleep 3000")
	g.Call(t, "PUT", route+"/files?path=data/upload.csv", "a,b").Expect(200)
	g.Call(t, "POST", route+"/commands", object{"command": `mkdir -p repo/.git/objects ~/.cache/model && cd repo && echo blob >.git/objects/1 &&
		chmod 0 .git/objects/1 && chmod 500 .git/objects && ln -s .git link && echo w >~/.cache/model/weights && echo s >/dev/shm/s`}).Expect(200, `"exit_code":0`)

	failure := socket.Try("x = 2; log.write('after\\n'); db.execute('insert into t values (1)'); mapped[0] = 7; os.remove('deleted'); os._exit(1)").Error
	harness.Contains(t, failure, "files are as they were at the crash",
		"ended with the kernel:\n  the command \"sleep 3000\"", "at the checkpoint:\n  the command \"sleep 1000\"")
	socket.Expect("x, sorted(os.listdir())", "(1, ['a.db', 'data', 'log.txt', 'mapped', 'repo'])")
	socket.Expect("[open(os.path.expanduser(p)).read() for p in ('data/upload.csv', '~/.cache/model/weights', '/dev/shm/s')]", `['a,b', 'w\n', 's\n']`)
	socket.Expect("[(oct(s.st_mode), s.st_size) for s in [os.stat('repo/link/objects/1')]]", "[('0o100000', 5)]")
	// What the kernel had open is still the file of that name.
	socket.Run("log.write('again\\n'); db.execute('insert into t values (2)')")
	socket.Expect("open('log.txt').read().split(), sqlite3.connect('a.db').execute('select * from t').fetchall(), int(mapped[0])",
		"(['before', 'after', 'again'], [(1,), (2,)], 7)")
	g.Call(t, "GET", route+"/commands/"+server, nil).Expect(200, `"running":true`)
	g.Call(t, "GET", route+"/commands/"+stopped, nil).Expect(404)
	g.Call(t, "GET", route+"/commands/"+late, nil).Expect(404, "lost in a crash", "exit code 1")

	g.Call(t, "POST", route+"/execute", object{"code": "open('atomic', 'w'); os._exit(1)", "atomic": true}).Expect(200, "variables and files")
	socket.Expect("os.path.exists('atomic'), os.path.exists('data/upload.csv')", "(False, True)")
}

func TestWhatALostSandboxTookIsNamed(t *testing.T) {
	g := harness.Shared(t)
	id := g.Session(t, object{"limits": object{"memory_bytes": 512 << 20}, "workspace": "default"})
	socket, route := g.Connect(t, id), "/v1/sessions/"+id
	g.Call(t, "PUT", route+"/files?path=/tmp/saved", "1").Expect(200)
	socket.Run("x = 1\n%checkpoint")
	g.Call(t, "PUT", route+"/files?path=/tmp/lost", "2").Expect(200)
	g.Call(t, "PUT", route+"/files?path=shared", "3").Expect(200)
	command := g.Call(t, "POST", route+"/commands", object{"command": "sleep 1000", "background": true}).Expect(202).Object()["id"]

	harness.Contains(t, socket.Try(killSandbox).Error, "out of memory", "variables and files outside the workspace",
		"These were lost too:\n  the upload of \"/tmp/lost\"\n  the command \"sleep 1000\"")
	g.Call(t, "GET", route+"/files?path=/tmp/lost", nil).Expect(404, "lost in a crash", "out of memory")
	g.Call(t, "GET", fmt.Sprint(route, "/commands/", command), nil).Expect(404, "lost in a crash")
	socket.Expect("x, open('/tmp/saved').read(), open('shared').read()", "(1, '1', '3')")
	g.Call(t, "POST", route+"/execute", object{"code": "1 / 0", "atomic": true}).Expect(200, "files outside the workspace were rolled back")
	harness.Contains(t, socket.Run("%rollback").Stdout, "workspace's files are not part of a checkpoint")
}
