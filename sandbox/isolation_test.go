package sandbox

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/sandbox/cgroup"
)

const probes = `
import ctypes, errno, glob, multiprocessing, os, platform, resource, socket, subprocess, threading
libc = ctypes.CDLL(None, use_errno=True)
def outcome(f, *args):
    try:
        f(*args)
        return "ok"
    except OSError as e:
        return errno.errorcode[e.errno]
def attempt(f, *args):
    return "ok" if f(*args) >= 0 else errno.errorcode[ctypes.get_errno()]
def syscall(number, *args):
    return attempt(libc.syscall, number, *map(ctypes.c_long, args))
def dial(path):
    socket.socket(socket.AF_UNIX).connect(path)
CLONE, CLONE3 = {"x86_64": 56, "aarch64": 220}[platform.machine()], 435
def field(path, key):
    return next(line.split()[1] for line in open(path) if line.startswith(key + ":"))
def fill(path, megabytes):
    try:
        with open(path, "wb") as f:
            for _ in range(megabytes):
                f.write(b"x" * 2**20)
    finally:
        if os.path.exists(path):
            os.remove(path)
def shell(command):
    return subprocess.run(command, shell=True, capture_output=True, text=True, env={"PATH": "/usr/bin", "LC_ALL": "C"})
def pooled():
    with multiprocessing.Pool(2) as pool:
        return pool.map(abs, [-1, -2])
`

func TestIsolation(t *testing.T) {
	t.Setenv("CELLBLOCK_TEST_SECRET", "of the host")
	hostFile := filepath.Join(t.TempDir(), "secret")
	check(t, os.WriteFile(hostFile, nil, 0o644))
	listener := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer func() { _ = listener.Close() }()

	h := openHost(t, newDataDir(t))
	s, neighbour := startKernel(t, h, "first"), startKernel(t, h, "second")
	evaluate(t, neighbour, "open('/tmp/neighbour', 'w').close()", "0")
	evaluate(t, s, probes, "0")

	for _, c := range []struct{ name, expression, want string }{
		{"gVisor", `"gVisor" in shell("dmesg").stdout`, "True"},
		{"user", `(os.getresuid(), os.getresgid())`, "((1000, 1000, 1000), (1000, 1000, 1000))"},
		{"capabilities", `[int(field("/proc/self/status", "Cap" + k), 16) for k in ("Inh", "Prm", "Eff")]`, "[0, 0, 0]"},
		{"no new privileges", `libc.prctl(39, 0, 0, 0, 0)`, "1"},
		{"setuid", `outcome(os.setuid, 0)`, "EPERM"},
		{"unshare", `"Operation not permitted" in shell("unshare --user true").stderr`, "True"},
		{"clone", `syscall(CLONE, os.CLONE_NEWUSER | os.CLONE_FS, 0, 0, 0, 0)`, "EPERM"}, // unfiltered, this pair is EINVAL
		{"clone3", `syscall(CLONE3, 0, 0)`, "ENOSYS"},
		{"threads", `outcome(threading.Thread(target=int).start)`, "ok"},
		{"multiprocessing", `pooled()`, "[1, 2]"},
		{"shared memory", `oct(os.stat("/dev/shm").st_mode)`, "0o41777"},
		{"the guest", `outcome(os.kill, 1, 0)`, "EPERM"},
		{"the link", `outcome(os.listdir, "/.cellblock/link")`, "EACCES"},
		{"own sockets, as the debugger needs", `{outcome(dial, p) for p in glob.glob("/run/cellblock/*/socket-*")}`, "{'ok'}"},
		{"own standard error", `subprocess.call("echo > /dev/stderr", shell=True, stderr=__import__("sys").stderr)`, "0"},
		{"kernel files", `open("/.cellblock/guest/python/package/version.txt").read()`, "one"},
		{"read-only kernel files", `outcome(fill, "/.cellblock/guest/python/new", 1) in ("EROFS", "EACCES")`, "True"},
		{"system files", `outcome(fill, "/usr/bin/new", 1)`, "EACCES"},
		{"host file", fmt.Sprintf(`outcome(os.stat, %q)`, hostFile), "ENOENT"},
		{"host environment", `"CELLBLOCK_TEST_SECRET" in os.environ`, "False"},
		{"neighbour", `outcome(os.stat, "/tmp/neighbour")`, "ENOENT"},
		{"interfaces", `[name for _, name in socket.if_nameindex()] == ["lo"]`, "True"},
		{"host loopback", fmt.Sprintf(`outcome(socket.create_connection, ("127.0.0.1", %d))`, listener.Addr().(*net.TCPAddr).Port), "ECONNREFUSED"},
		{"own loopback", `outcome(socket.create_connection, (server := socket.create_server(("127.0.0.1", 0))).getsockname())`, "ok"},
		{"within the disk limit", `outcome(fill, "/workspace/file", 8)`, "ok"},
		{"over the disk limit", `outcome(fill, "/workspace/file", 25)`, "ENOSPC"},
		{"over the disk limit in tmp", `outcome(fill, "/tmp/file", 25)`, "ENOSPC"},
		{"memory size", `field("/proc/meminfo", "MemTotal")`, strconv.FormatInt(testLimits.MemoryBytes>>10, 10)},
		{"CPU count", `os.cpu_count() <= 2`, "True"},
	} {
		t.Run(c.name, func(t *testing.T) { expect(t, s, c.expression, c.want) })
	}

	t.Run("the guest is out of reach", func(t *testing.T) { expectGuestOutOfReach(t, s) })
	t.Run("the Sentry's host user", func(t *testing.T) {
		if status := readHead(procPath(s.sentry.pid, "status"), 8<<10); status == "" || strings.Contains(status, "Uid:\t0\t") {
			t.Errorf("the Sentry runs as root:\n%s", status)
		}
	})
	t.Run("usage", func(t *testing.T) {
		before := must(s.Usage())(t)
		evaluate(t, s, "ballast = b'x' * (100 << 20)\nsum(range(20_000_000))", "0")
		after := must(s.Usage())(t)
		grown := after.MemoryBytes - before.MemoryBytes
		if after.CPU <= before.CPU || grown < 50<<20 || grown > 150<<20 || after.PeakMemoryBytes < after.MemoryBytes {
			t.Errorf("100 MiB and a loop took the usage from %+v to %+v", before, after)
		}
	})
}

func TestMemoryLimit(t *testing.T) {
	h := openHost(t, newDataDir(t))
	if why := h.cgroups.Missing[cgroup.Memory]; why != nil {
		for _, shortfall := range h.Shortfalls() {
			if strings.Contains(shortfall.What, "memory limit") && shortfall.Fix == cgroupFix(why, os.Geteuid() == 0) {
				return
			}
		}
		t.Fatalf("there is no memory limit (%v), and the shortfalls are only %+v", why, h.Shortfalls())
	}
	s := startKernel(t, h, "hog")
	stubs := children(s.sentry.pid)
	if len(stubs) == 0 {
		t.Fatal("the Sentry has no stubs")
	}
	for _, stub := range stubs {
		if score := readHead(procPath(stub, "oom_score_adj"), 8); score == "1000\n" {
			t.Errorf("stub %d could be killed in place of the Sentry", stub)
		}
	}
	go func() {
		_, _ = s.Link().Ask(t.Context(), "execute_request", map[string]any{
			"code": "import os; os.posix_fallocate(os.memfd_create('hog'), 0, 1 << 30)", "silent": false})
	}()
	if death := awaitDeath(t, s); !death.OutOfMemory || !strings.Contains(death.Detail, "384 MiB") {
		t.Errorf("the death is %+v", death)
	}
	s.Release()
	if death := awaitDeath(t, must(h.Adopt("hog"))(t)); !death.OutOfMemory {
		t.Errorf("after adoption, the death is %+v", death)
	}
}
