package sandbox

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/sandbox/sentry/abi"
)

const rootProbes = probes + `
import fcntl, signal
def as_id(id, f, *args):
    read, write = os.pipe()
    if os.fork() == 0:
        os.setgroups([id]), os.setresgid(id, id, id), os.setresuid(id, id, id)
        os.write(write, outcome(f, *args).encode())
        os._exit(0)
    os.wait()
    return os.read(read, 20).decode()
def signal_by_file(pid):
    read, write = os.pipe()
    fcntl.fcntl(read, fcntl.F_SETOWN, pid), fcntl.fcntl(read, fcntl.F_SETSIG, signal.SIGKILL), fcntl.fcntl(read, fcntl.F_SETFL, os.O_ASYNC)
    os.write(write, b"x")
def deepest():
    """Counts the processes that can be had, when each is started under another uid."""
    return subprocess.getoutput("""python3 -c 'import os
for count in range(100):
    os.setresuid(2000 + count, 0, 0)
    try:
        if os.fork():
            os._exit(os.wait()[1])
    except BlockingIOError:
        break
print(count)'""")
`

// startRootKernel runs the probes as root.
func startRootKernel(t *testing.T, s *Sandbox, limits link.Rlimits) {
	t.Helper()
	kernel := stockKernel
	kernel.AsRoot, kernel.Limits = true, limits
	check(t, s.Link().StartKernel(testContext(t), kernel))
	evaluate(t, s, rootProbes, "0")
}

func TestRootIsContained(t *testing.T) {
	t.Parallel()
	const processes = 40
	hostFile := filepath.Join(t.TempDir(), "secret")
	check(t, os.WriteFile(hostFile, nil, 0o644))
	listener := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer func() { _ = listener.Close() }()
	h := openHost(t, newDataDir(t))
	s := startSandbox(t, h, "first")
	startRootKernel(t, s, link.Rlimits{Processes: processes, OpenFiles: 200, FileBytes: 30 << 20})
	s = must(h.Restore(testContext(t), "second", s.Spec(), Saved{Dir: checkpointOf(t, s)}))(t)

	expectAll(t, s, [][2]string{
		{`os.getresuid(), os.environ["HOME"], outcome(fill, "/usr/bin/new", 1), outcome(os.chown, "/etc/hostname", 7, 7)`, "((0, 0, 0), '/root', 'ok', 'ok')"},
		{`libc.prctl(39, 0, 0, 0, 0), syscall(CLONE, os.CLONE_NEWUSER | os.CLONE_FS, 0, 0, 0, 0)`, "(1, 'EPERM')"},
		{`{attempt(libc.unshare, kind) for kind in (os.CLONE_NEWNS, os.CLONE_NEWNET, os.CLONE_NEWUSER)}`, "{'EPERM'}"},
		{`attempt(libc.mount, b"", b"/mnt", b"tmpfs", 0, 0), attempt(libc.umount2, b"/.cellblock/host", 2)`, "('EPERM', 'EPERM')"},
		{`outcome(os.mknod, "/tmp/disk", 0o60600, 2049), outcome(socket.socket, socket.AF_PACKET, socket.SOCK_RAW)`, "('EPERM', 'EPERM')"},
		{fmt.Sprintf(`outcome(os.stat, %q)`, hostFile), "ENOENT"},
		{fmt.Sprintf(`outcome(socket.create_connection, ("127.0.0.1", %d))`, listener.Addr().(*net.TCPAddr).Port), "ECONNREFUSED"},
		{fmt.Sprintf(`{outcome(f, id) for f in (os.setuid, os.setgid, lambda id: os.setgroups([id])) for id in (%d, %d)}`, abi.GuestID, abi.HostIDs), "{'EINVAL'}"},
		{fmt.Sprintf(`{attempt(libc.prctl, option, 1, 0, 0, 0) for option in (%d, %d, %d)}`, abi.StandApart, abi.OfferRoot, abi.SocketOwner), "{'EINVAL'}"},
		{fmt.Sprintf(`as_id(1000, lambda: os.setuid(libc.prctl(%d, 1, 0, 0, 0) + 1))`, abi.TakeRoot), "EPERM"},
		{`outcome(signal_by_file, 1), attempt(libc.syscall, 424, os.pidfd_open(1), 9, 0, 0)`, "('ok', 'EPERM')"},
		{`outcome(os.rename, "/.cellblock", "/moved"), outcome(os.unlink, "/.cellblock/sudo"), outcome(os.chown, "/.cellblock", 0, 0)`, "('EBUSY', 'EACCES', 'EPERM')"},
		{`{attempt(libc.setrlimit, r, (ctypes.c_ulong * 2)(1 << 40, 1 << 40)) for r in (resource.RLIMIT_NPROC, resource.RLIMIT_NOFILE, resource.RLIMIT_FSIZE)}`, "{'EPERM'}"},
		{`{outcome(fill, d + "/file", 25) for d in ("/", "/usr", "/root", "/tmp", "/run")}`, "{'ENOSPC'}"},
		{`outcome(fill, "/dev/file", 31)`, "EFBIG"},
		{`shell("tail /dev/zero").returncode in (-9, 137)`, "True"},
	})
	expectGuestOutOfReach(t, s)
	if got := must(strconv.Atoi(evaluate(t, s, "", "deepest()")))(t); got < 10 || got > processes-5 { // the kernel has more threads than that
		t.Errorf("root had %d processes under a limit of %d", got, processes)
	}

	// The guest hands on no file of root's choosing, and makes its own folder again.
	evaluate(t, s, `os.remove("/dev/null"); os.symlink("/dev/zero", "/dev/null"); os.rename("/run", "/gone")`, "0")
	startRootKernel(t, s, link.Rlimits{})
	expect(t, s, `os.minor(os.fstat(0).st_rdev)`, "3")
}

func TestRootInHostFolders(t *testing.T) {
	t.Parallel()
	uid, gid := os.Geteuid(), os.Getegid()
	if uid == 0 {
		uid, gid = 4321, 4321
	}
	work, data := newFolder(t, uid, gid, "mine", "sub/"), newFolder(t, uid, gid, "table")
	var others []int // only a root gateway's test can make others' files
	if os.Geteuid() == 0 {
		others = []int{0, 1000, 1234, nobodyID, 70000}
	}
	for _, id := range others {
		for _, dir := range []string{work, data} {
			check(t, os.Rename(newFolder(t, id, id, "secret"), filepath.Join(dir, fmt.Sprint(id))))
		}
	}
	h := openHost(t, newDataDir(t))
	spec := h.NewSpec(rootFS(t), testLimits)
	spec.Options.Mounts = "/data/set:/workspace"
	s := must(h.Start(testContext(t), "session", spec, Folder{work, "/workspace"}, Folder{data, "/data/set"}))(t)
	startRootKernel(t, s, link.Rlimits{})
	expectAll(t, s, [][2]string{
		{`open("mine", "a").write("!"), open("sub/new", "w").write("x"), os.mkdir("made"), os.symlink("mine", "link")`, "(1, 1, None, None)"},
		{`os.symlink("/workspace/far", "/etc/way"), open("/etc/way", "w").close(), os.mkdir("by-fd", dir_fd=os.open("sub", 0))`, "(None, None, None)"},
		{`os.lchown("/etc/way", 7, 7), os.chmod("sub", 0o777), os.chmod(".", 0o755), as_id(33, open, "sub/web", "w")`, "(None, None, None, 'ok')"},
		{`{outcome(f, p, 0, 0) for f, p in ((os.chown, "mine"), (os.chown, "/etc/way"), (os.lchown, "link"), (os.fchown, os.open("mine", 0)))}`, "{'EPERM'}"},
		{`os.chmod("mine", 0o6755), os.chmod("/usr/local/bin", 0o2775), outcome(os.open, "planted", os.O_CREAT, 0o4755)`, "(None, None, 'EPERM')"},
		{`open("/data/set/table").read(), outcome(open, "/data/set/table", "w"), outcome(os.chmod, "/data/set/table", 0)`, "('table', 'EROFS', 'EROFS')"},
	})
	for _, id := range others {
		expect(t, s, fmt.Sprintf(`"ok" in {try_as(f, d + "/%d") for d in ("/workspace", "/data/set") for try_as in (outcome, lambda *a: as_id(%[1]d, *a)) for f in (
			os.listdir, lambda d: open(d + "/secret"), lambda d: os.stat(d + "/secret"), lambda d: os.chmod(d, 0o777), lambda d: os.remove(d + "/secret"))}`, id), "False")
	}
	expectGuestOutOfReach(t, s)
	for _, name := range []string{"mine", "sub/new", "made", "link", "far", "sub/by-fd", "sub/web"} {
		var stat unix.Stat_t
		check(t, unix.Lstat(filepath.Join(work, name), &stat))
		if int(stat.Uid) != uid || int(stat.Gid) != gid || stat.Mode&(unix.S_ISUID|unix.S_ISGID) != 0 {
			t.Errorf("%s belongs to %d:%d, with the mode %o", name, stat.Uid, stat.Gid, stat.Mode)
		}
	}
}

// A snapshot of an earlier release restores only under the spec that it was taken with.
func TestFirstSpecIsKept(t *testing.T) {
	spec := Spec{Version: 1, Limits: testLimits, Options: Options{Mounts: workspace}}
	oci := must(ociSpec(spec, "guest", "link", []Folder{{"source", workspace}}, owner{}))(t)
	var places []string
	for _, mount := range oci.Mounts {
		places = append(places, mount.Destination)
	}
	wantPlaces := []string{"/proc", "/dev/shm", "/tmp/.cellblock", "/.cellblock/guest", privateDir, privateDir + "/link", stagingDir + workspace}
	wantArgs := []string{guestInSandbox, "confine", "link", privateDir + "/link", linkInSandbox, "bind", stagingDir + workspace, workspace}
	if !slices.Equal(places, wantPlaces) || !slices.Equal(oci.Process.Args, wantArgs) {
		t.Errorf("the mounts are %q, and the arguments %q", places, oci.Process.Args)
	}
}
