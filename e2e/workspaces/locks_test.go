package workspaces_test

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cellblock/cellblock/e2e/harness"
)

const lockTools = `import errno, fcntl, mmap, os, sqlite3, struct, subprocess, sys, time
def outcome(call, *arguments):
    try: call(*arguments)
    except OSError as e: return errno.errorcode[e.errno]
    except sqlite3.Error as e: return e.sqlite_errorname
    return 'ok'
def ofd(f, kind):
    fcntl.fcntl(f, fcntl.F_OFD_SETLK, struct.pack('hhqqi4x', kind, 0, 0, 0, 0))
def connect(name, timeout=60):
    db = sqlite3.connect(name, timeout=timeout, isolation_level=None)
    db.execute('pragma synchronous=off')
    return db
def write(who, mode):
    db = connect(mode + '.db')
    db.execute('pragma journal_mode=' + mode)
    open(f'{mode}.ready.{who}', 'w').close()
    while sum(name.startswith(mode + '.ready') for name in os.listdir()) < 3: time.sleep(0.005)
    for n in range(400):
        db.execute('insert into t values (?, ?)', (who, n))
        if n % 10 == 0: time.sleep(0.002)
    db.close()
EX, SH, UN = fcntl.LOCK_EX | fcntl.LOCK_NB, fcntl.LOCK_SH | fcntl.LOCK_NB, fcntl.LOCK_UN
`

func (s space) locker() (string, *harness.Socket) {
	s.t.Helper()
	id, socket := s.session()
	socket.Run(lockTools)
	return id, socket
}

// onHost runs Python in the workspace's folder, outside any sandbox, and gives what it prints.
func (s space) onHost(code string) string {
	s.t.Helper()
	python := exec.Command("python", "-c", lockTools+code)
	python.Dir = s.folder()
	said, err := python.CombinedOutput()
	if err != nil {
		s.t.Fatalf("%s: %v\n%s", code, err, said)
	}
	return strings.TrimSpace(string(said))
}

// isFree reports whether the host can take both kinds of lock on all of a file.
func (s space) isFree(name string) bool {
	s.t.Helper()
	f, err := os.OpenFile(filepath.Join(s.folder(), name), os.O_RDWR, 0)
	must(s.t, err)
	defer f.Close()
	return errors.Join(unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB),
		unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})) == nil
}

func (s space) expectFree(name string, want bool) {
	s.t.Helper()
	if s.isFree(name) != want {
		s.t.Fatalf("%s is free for the host: %v, want %v", name, !want, want)
	}
}

func TestSessionsAndTheHostKeepEveryCommit(t *testing.T) {
	s := newSpace(t, harness.Shared(t), 0)
	_, a := s.locker()
	_, b := s.locker()
	for _, mode := range []string{"DELETE", "TRUNCATE", "PERSIST", "MEMORY", "OFF", "WAL"} {
		a.Run(fmt.Sprintf("db = connect('%s.db'); db.executescript('pragma journal_mode=%[1]s; create table t (who, n, primary key (who, n))'); db.close()", mode))
		first, second := a.Execute(fmt.Sprintf("write('a', %q)", mode)), b.Execute(fmt.Sprintf("write('b', %q)", mode))
		s.onHost(fmt.Sprintf("write('host', %q)", mode))
		failures := a.Await(first).Error + b.Await(second).Error
		got := s.onHost(fmt.Sprintf("db = connect('%s.db'); print(*db.execute('select count(*) from t'), *db.execute('pragma integrity_check'))", mode))
		if got != "(1200,) ('ok',)" || failures != "" {
			t.Errorf("%s: the rows and the check are %.200s; the sessions' errors are %q", mode, got, failures)
		}
	}
}

func TestLocksHoldBetweenSessionsAndWithTheHost(t *testing.T) {
	g := harness.Shared(t)
	s := newSpace(t, g, 0)
	firstID, a := s.locker()
	secondID, b := s.locker()
	a.Run("open('f', 'w').close()")
	for _, call := range []string{"fcntl.flock(f, %s)", "fcntl.lockf(f, %s)", "ofd(f, {SH: fcntl.F_RDLCK, EX: fcntl.F_WRLCK, UN: fcntl.F_UNLCK}[%s])"} {
		try := func(who *harness.Socket, how, want string) {
			t.Helper()
			who.Expect("outcome(lambda: "+fmt.Sprintf(call, how)+")", "'"+want+"'")
		}
		a.Run("f = open('f', 'r+')")
		b.Run("f = open('f', 'r+')")
		try(a, "SH", "ok")
		try(b, "EX", "EAGAIN")
		try(b, "SH", "ok")
		try(a, "UN", "ok")
		try(b, "EX", "ok")
		try(a, "SH", "EAGAIN")
		s.expectFree("f", false)
		try(b, "SH", "ok")
		try(a, "SH", "ok")
		a.Run("f.close()")
		b.Run("f.close()")
		s.expectFree("f", true)
	}

	// Ranges are exact, and the host's lock lasts as long as any process has its part.
	a.Run(`f = open('f', 'r+'); fcntl.lockf(f, SH, 20, 0); fcntl.lockf(f, EX, 10, 30)
child = subprocess.Popen([sys.executable, '-uc', "import fcntl; f = open('f'); fcntl.lockf(f, fcntl.LOCK_SH, 10, 15); print(); input()"], stdin=-1, stdout=-1)
child.stdout.readline(); fcntl.lockf(f, UN, 30, 5)`)
	taken := "[n for n in range(45) if outcome(fcntl.lockf, f, EX, 1, n) != 'ok' or fcntl.lockf(f, UN)] == "
	b.Expect("f = open('f', 'r+')\n"+taken+"[*range(5), *range(15, 25), *range(35, 40)]", "True")
	b.Expect("struct.unpack('hhqqi4x', fcntl.fcntl(f, fcntl.F_GETLK, struct.pack('hhqqi4x', fcntl.F_RDLCK, 0, 0, 0, 0)))[:4]", "(1, 0, 35, 5)")
	a.Run("child.kill(); child.wait()")
	b.Expect(taken+"[*range(5), *range(35, 40)]", "True")
	if answer := b.Try("fcntl.lockf(f, EX)"); !strings.HasPrefix(answer.Error, "BlockingIOError") || answer.Stderr != "" {
		t.Errorf("a busy lock gave %q, and the notice %q", answer.Error, answer.Stderr)
	}

	// A wait can be interrupted, and ends when the holder does.
	wait := func(call string) string {
		id := b.Execute("print(flush=True); fcntl." + call + "(f, fcntl.LOCK_EX); f.read()")
		b.UntilType("stream")
		return id
	}
	a.Run("fcntl.flock(f, EX)")
	for _, call := range []string{"flock", "lockf"} {
		waiting := wait(call)
		g.Call(t, "POST", "/api/kernels/"+secondID+"/interrupt", nil).Expect(http.StatusNoContent)
		harness.Contains(t, b.Await(waiting).Error, "KeyboardInterrupt")
	}
	// It goes on after a sleep.
	b.Run("import threading; waiter = threading.Thread(target=fcntl.flock, args=(f, fcntl.LOCK_EX)); waiter.start(); waiter.join(0.05)")
	g.Call(t, "POST", "/v1/sessions/"+secondID+"/hibernate", nil).Expect(http.StatusOK)
	b.Expect("waiter.is_alive()", "True")
	a.Run("fcntl.flock(f, UN)")
	b.Run("waiter.join()")
	waiting := wait("lockf")
	a.Run("f.write('last words'); f.flush()")
	g.Call(t, "DELETE", "/api/kernels/"+firstID, nil).Expect(http.StatusNoContent)
	harness.Contains(t, b.Await(waiting).Result, "last words")

	// gVisor replaces its own descriptor of a file that is opened for more.
	b.Run("f.close(); f = open('f'); fcntl.flock(f, SH); open('f', 'r+').close()")
	s.expectFree("f", false)
	b.Expect("f = open('f', 'r+')\n{outcome(fcntl.lockf, f, EX, 1, 2 * n) for n in range(1100)} == {'ok', 'ENOLCK'}", "True")

	// This byte is what a session on another machine would hold, through a shared file system.
	index, err := os.Create(filepath.Join(s.folder(), "far.db-shm"))
	must(t, err, unix.FcntlFlock(index.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK, Start: 1 << 62, Len: 1}))
	answer := b.Try("fcntl.lockf(open('far.db-shm'), SH, 1, 128)")
	harness.Contains(t, answer.Error+answer.Stderr, "BlockingIOError", "in use on another machine")
	must(t, index.Close())
	b.Run("fcntl.lockf(open('far.db-shm'), SH, 1, 128)")

	answer = b.Try("os.mkdir('sub'); fcntl.flock(os.open('sub', 0), EX)")
	harness.Contains(t, answer.Error+answer.Stderr, "No locks available", `"/workspace/sub" is a folder`)
	b.Expect("outcome(fcntl.flock, os.open('/tmp', 0), EX)", "'ok'")
}

func TestARestoreRegainsALockOrFailsItsWrites(t *testing.T) {
	g := harness.Start(t)
	s := newSpace(t, g, 0)
	id, a := s.locker()
	post := func(action string) harness.Response { return g.Call(t, "POST", "/v1/sessions/"+id+"/"+action, nil) }
	a.Run(`f = open('f', 'wb+', 0); fcntl.flock(f, EX)
wal = connect('wal.db', 0); wal.executescript('pragma journal_mode=wal; create table t (n)')
db = connect('plain.db', 0); db.executescript('create table t (n); begin; insert into t values (1)')
other = open('other', 'wb', 0)`)
	expectHeld := func(want bool) {
		t.Helper()
		for _, name := range []string{"f", "wal.db", "plain.db"} {
			s.expectFree(name, !want)
		}
	}

	g.Kill()
	expectHeld(true)
	g.Run(t)
	a = g.Connect(t, id)
	post("hibernate").Expect(http.StatusOK)
	harness.Eventually(t, "a sleeping session's locks to end", func() bool { return s.isFree("f") })
	expectHeld(false)
	a.Run("1")
	expectHeld(true)

	// The sandbox that a rollback replaces has the locks at first. An idle connection in WAL mode can bear a change.
	a.Run("%checkpoint held")
	a.Run("wal.execute('insert into t values (0)')")
	a.Run("%rollback held")
	a.Expect("f.write(b'1'), wal.execute('insert into t values (1)').rowcount, db.in_transaction, db.execute('insert into t values (2)').rowcount", "(1, 1, True, 1)")
	// That insert stayed in SQLite's cache, so it did not wait for the lock to be regained.
	harness.Eventually(t, "the new sandbox has the lock", func() bool { return len(g.Entries("sandboxes")) == 1 && !s.isFree("plain.db") })
	expectHeld(true)

	var forks struct{ Sessions []struct{ ID string } }
	post("fork").Expect(http.StatusCreated).Into(&forks)
	fork := g.Connect(t, g.Own(t, forks.Sessions[0].ID))
	a.Run("db.commit(); f.write(b'2')")
	fork.Expect("outcome(f.write, b'fork'), outcome(db.commit), outcome(wal.execute, 'insert into t values (2)')", "('ESTALE', 'SQLITE_IOERR_LOCK', 'ok')")

	// One that was reading can't.
	fork.Run("db.close(); rows = wal.execute('select * from t'); next(rows)")
	g.Call(t, "POST", "/v1/sessions/"+forks.Sessions[0].ID+"/hibernate", nil).Expect(http.StatusOK)
	a.Run("wal.execute('delete from t where n = 0')")
	harness.Contains(t, fork.Run("del rows; wal.close()").Stderr, `lock on "/workspace/wal.db" was lost`)

	// The host is the last to close the database, and so deletes the files that the sleeper has mapped.
	a.Run("db.executescript('begin; insert into t values (3)'); f.truncate(4096); view = mmap.mmap(f.fileno(), 0)")
	a.Run("begun = connect('begun.db', 0); begun.executescript('create table t (n); select * from t; begin immediate')")
	post("hibernate").Expect(http.StatusOK)
	s.onHost("for name in 'wal.db', 'plain.db', 'begun.db': db = connect(name); db.execute('insert into t values (9)'); db.close()\nopen('f', 'r+').write('host')")
	harness.Contains(t, a.Run("1").Stderr, `lock on "/workspace/wal.db" was lost`, `"/workspace/plain.db"`, `"/workspace/f"`)
	expectHeld(false)
	post("hibernate").Expect(http.StatusOK)
	a.Expect("outcome(f.write, b'x'), outcome(other.write, b'x'), outcome(db.commit)[:7], outcome(wal.execute, 'insert into t values (3)')[:7]", "('ESTALE', 'ok', 'SQLITE_', 'SQLITE_')")
	// A journal of this transaction's old pages would take the host's commit back.
	a.Expect("outcome(begun.execute, 'insert into t values (1)') != 'ok', os.path.exists('begun.db-journal')", "(True, False)")
	a.Expect("[line.split()[1] for line in open('/proc/self/maps') if line.endswith('/f\\n')]", "['r--s']")
	a.Run("wal.close(); db.close(); again = open('f', 'rb+'); fcntl.flock(again, EX)")
	s.expectFree("f", false)
	a.Expect("again.read(4), [[n for n, in connect(name).execute('select n from t')] for name in ('wal.db', 'plain.db')]", "(b'host', [[1, 2, 9], [1, 2, 9]])")
}
