package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/sandbox/cgroup"
	"github.com/cellblock/cellblock/sandbox/link"
)

// expectGuestOutOfReach needs probes to have run.
func expectGuestOutOfReach(t *testing.T, s *Sandbox) {
	t.Helper()
	const guestCapabilities = "229" // CHOWN, DAC_READ_SEARCH, KILL, SETGID and SETUID
	expectAll(t, s, [][2]string{
		{`{int(field("/proc/1/status", "Cap" + k), 16) for k in ("Prm", "Bnd")}`, "{" + guestCapabilities + "}"},
		{`{field(p, "CapEff") for p in glob.glob("/proc/1/task/*/status")} == {field("/proc/1/status", "CapPrm")}`, "True"},
		{`os.getuid() == 0 or not any(int(field("/proc/self/status", "Cap" + k), 16) for k in ("Inh", "Prm", "Eff"))`, "True"},
		{`{outcome(os.kill, int(task), n) for n in (2, 9, 15, 19) for task in os.listdir("/proc/1/task")}`, "{'EPERM'}"},
		{`{attempt(libc.ptrace, request, 1, 0, 0) for request in (16, 0x4206)}`, "{'EPERM'}"},
		{`outcome(resource.prlimit, 1, resource.RLIMIT_NOFILE, (0, 0))`, "EPERM"},
		{`[p for p in ("mem", "environ", "fd/0", "fd/1", "fd/3", "root/etc/passwd") if outcome(open, "/proc/1/" + p) == "ok"]`, "[]"},
		{`{outcome(dial, p + "/link.sock") for p in ("/.cellblock/link", "/proc/self/root/.cellblock/link")}`, "{'EACCES'}"},
		{`outcome(dial, "/proc/1/root/.cellblock/link/link.sock") in ("EACCES", "EPERM")`, "True"},
		{`shell("ln -sf /.cellblock/link/link.sock /tmp/way").returncode, outcome(dial, "/tmp/way")`, "(0, 'EACCES')"},
		{`outcome(os.link, "/.cellblock/link/link.sock", "/tmp/hard")`, "EACCES"},
		{`"ok" in {outcome(os.chmod, p, 0o777) for p in ("/" if os.getuid() else "/.cellblock", "/.cellblock", "/.cellblock/host", "/.cellblock/link", "/.cellblock/guest")}`, "False"},
		{`"ok" in {outcome(os.rename, p, p + "2") for p in ("/.cellblock", "/.cellblock/host", "/.cellblock/link")}`, "False"},
		{`"ok" in {outcome(open, "/.cellblock/guest/" + p, "a") for p in ("cellblock-guest", "new", "python/package/version.txt")}`, "False"},
		{`[line for line in open("/proc/net/unix") if " @" in line]`, "[]"},
		{`{shell("/.cellblock/guest/cellblock-guest " + role).returncode for role in ("", "confine")}`, "{127}"},
	})
}

func TestHardened(t *testing.T) {
	t.Parallel()
	h := openHost(t, newDataDir(t))
	spec := h.NewSpec(rootFS(t), testLimits)
	spec.Options.Hardened = true
	s := startKernelWith(t, h, "first", spec)
	evaluate(t, s, probes+"open('/tmp/kept', 'w').write('here')", "0")
	image := checkpointOf(t, s)
	s = must(h.Restore(testContext(t), "second", spec, Saved{Dir: image}))(t)
	expectAll(t, s, [][2]string{
		{`open("/tmp/kept").read(), outcome(fill, "/tmp/file", 8), outcome(fill, "/tmp/file", 25)`, "('here', 'ok', 'ENOSPC')"},
		{`[shell(f"cp /usr/bin/true {d} && {d}/true").returncode for d in ("/tmp", "/dev/shm", "/workspace")]`, "[126, 126, 0]"},
		{`os.statvfs("/tmp").f_flag & os.ST_NOSUID > 0`, "True"},
		// Unfiltered, these give other errors.
		{`attempt(libc.ptrace, 16, 999999, 0, 0), attempt(libc.unshare, 0), syscall(425, 0, 0)`, "('EPERM', 'EPERM', 'EPERM')"},
		{`{syscall(n, 0, 0, 0) for n in {"x86_64": (321, 250), "aarch64": (280, 219)}[platform.machine()]}`, "{'EPERM'}"}, // bpf, keyctl
		{`attempt(libc.mount, b"", b"/tmp", b"tmpfs", 0, 0), attempt(libc.mount, 0, b"/tmp", 0, 4096 | 32, 0)`, "('EPERM', 'EPERM')"},
		{`{outcome(socket.socket, f, socket.SOCK_RAW, 1) for f in (socket.AF_INET, socket.AF_INET6, socket.AF_PACKET)}`, "{'EPERM'}"},
		{`pooled(), shell("echo hi").stdout.strip(), int(__import__("pandas").Series([1, 2]).sum())`, "([1, 2], 'hi', 3)"},
	})
	expectGuestOutOfReach(t, s)
}

func TestForkAndThreadLoopsSpareTheGuest(t *testing.T) {
	t.Parallel()
	const limit = 48
	h := openHost(t, newDataDir(t))
	s := startSandbox(t, h, "loops")
	kernel := stockKernel
	kernel.Limits = link.Rlimits{Processes: limit}
	check(t, s.Link().StartKernel(testContext(t), kernel))
	evaluate(t, s, probes+`
def threads():
    stop, started = threading.Event(), []
    try:
        while len(started) < 1000:
            thread = threading.Thread(target=stop.wait)
            thread.start()
            started.append(thread)
    except RuntimeError:
        pass
    stop.set()
    for thread in started:
        thread.join()
    return len(started)
def forks():
    for _ in range(1000):
        os.posix_spawn("/usr/bin/sleep", ["sleep", "999"], {})
`, "0")
	expect(t, s, fmt.Sprintf("(0 < threads() < %d, outcome(forks))", limit), "(True, 'EAGAIN')")
	if group := s.record.Cgroup; group.Has(cgroup.Processes) {
		text := readHead(filepath.Join(group.Dirs[cgroup.Processes], "pids.current"), 32)
		if tasks := must(strconv.Atoi(strings.TrimSpace(text)))(t); tasks > 8*limit {
			t.Errorf("%d processes inside took %d tasks on the host", limit, tasks)
		}
	}
	check(t, s.Link().StartKernel(testContext(t), kernel))
	expect(t, s, `"sleep" in __import__("subprocess").getoutput("cat /proc/[0-9]*/comm")`, "False")
}

func TestDiskRate(t *testing.T) {
	h := openHost(t, newDataDir(t))
	spec := h.NewSpec(rootFS(t), testLimits)
	unlimited := len(h.Unenforced(spec))
	spec.Limits.DiskBytesPerSecond = 8 << 20
	s := must(h.Start(testContext(t), "slow", spec))(t)
	group := s.record.Cgroup
	if !group.Has(cgroup.Disk) || h.noDisk != nil {
		if got := h.Unenforced(spec); len(got) != unlimited+1 || !strings.Contains(got[unlimited].What, "disk I/O") {
			t.Errorf("there is no disk rate limit, and the shortfalls are only %+v", got)
		}
		return
	}
	checkpointOf(t, s) // which lifts the limit for a while
	files := []string{"blkio.throttle.read_bps_device", "blkio.throttle.write_bps_device"}
	if group.Unified {
		files = []string{"io.max"}
	}
	for _, file := range files {
		if text := readHead(filepath.Join(group.Dirs[cgroup.Disk], file), 200); !strings.HasPrefix(text, h.disk+" ") || !strings.Contains(text, "8388608") {
			t.Errorf("%s holds %q", file, text)
		}
	}
	if got := h.Unenforced(spec); len(got) != unlimited {
		t.Errorf("the shortfalls are %+v", got)
	}
}

// Plain files stand in for the devices, and nothing is run.
func TestOptions(t *testing.T) {
	devices := t.TempDir()
	for options, want := range map[Options]string{
		{Platform: "kvm"}: "/kvm: no such file", {Platform: "auto"}: "systrap or kvm", {GPU: true}: "NVIDIA GPU",
		{Mounts: "/etc"}: `"/etc"`, {Mounts: "/data/../etc"}: "can't go at", {Mounts: "/workspace:/data/a"}: "sorted",
	} {
		if err := options.validate(devices); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v gave %v, want %s", options, err, want)
		}
	}
	for _, name := range []string{"kvm", "nvidia0", "nvidia1", "nvidiactl", "nvidia-uvm"} {
		check(t, os.WriteFile(filepath.Join(devices, name), nil, 0o600))
	}
	options := Options{Platform: "kvm", GPU: true}
	check(t, options.validate(devices))
	if flags := runscFlags(Spec{Options: options}); !slices.Contains(flags, "--platform=kvm") || !slices.Contains(flags, "--nvproxy") || slices.Contains(flags, "--platform=systrap") {
		t.Errorf("the flags are %v", flags)
	}
	if got := must(gpuDevices(devices))(t); len(got) != 4 || got[1].Path != "/dev/nvidia1" {
		t.Errorf("the devices are %+v", got)
	}
}
