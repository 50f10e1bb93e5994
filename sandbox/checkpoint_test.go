package sandbox

import (
	"crypto/rand"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cellblock/cellblock/sandbox/cgroup"
	"github.com/cellblock/cellblock/sandbox/link"
)

func TestCheckpointAndRestore(t *testing.T) {
	dataDir := newDataDir(t)
	h := openHost(t, dataDir)
	s := startKernel(t, h, "parent")
	evaluate(t, s, "import os\nanswer = 42\nwith open('note', 'w') as f: f.write('kept')", "0")
	image := t.TempDir()
	check(t, s.Checkpoint(testContext(t), image))
	evaluate(t, s, "answer = 43\nopen('note', 'w').close()", "0")

	fork := must(h.Restore(testContext(t), "fork", s.Spec(), Saved{Dir: image}))(t)
	expect(t, fork, "answer", "42")
	expect(t, fork, "open('note').read()", "kept")
	expect(t, s, "answer", "43")
	check(t, errors.Join(s.Destroy(), fork.Destroy(), h.Close()))

	// An upgraded gateway, with the data dir and the image in other places.
	check(t, os.Rename(dataDir, dataDir+" moved"))
	h = openHostWith(t, dataDir+" moved", "two")
	spec := s.Spec()
	spec.RootFS = "moved.erofs"
	check(t, os.Symlink(must(filepath.Abs(rootFS(t)))(t), h.RootFS(spec)))
	check(t, h.KeepRuntimes([]Spec{spec}))
	s = must(h.Restore(testContext(t), "parent", spec, Saved{Dir: image}))(t)
	check(t, os.RemoveAll(image))
	expect(t, s, "(answer, os.getuid())", "(42, 1000)")
	expect(t, s, "open('/.cellblock/guest/python/package/version.txt').read()", "one")
	check(t, s.Checkpoint(testContext(t), image))
	expect(t, s, "answer", "42")
}

func TestAStreamOutlastsCheckpointsButNotTheSandbox(t *testing.T) {
	s := startKernel(t, openHost(t, newDataDir(t)), "streams")
	stream, _, err := s.Link().Open(testContext(t), link.Request{Op: link.OpFiles})
	check(t, err)
	waiting, _, err := s.Link().Open(testContext(t), link.Request{Op: link.OpFiles})
	check(t, err)
	for range 3 {
		check(t, s.Checkpoint(testContext(t), t.TempDir()))
	}
	var reply link.FileReply
	check(t, errors.Join(link.WriteJSON(stream, link.FileRequest{Action: link.FileStat, Path: "/"}), link.ReadJSON(stream, &reply)))

	s.sentry.signal(syscall.SIGKILL)
	check(t, waiting.SetReadDeadline(time.Now().Add(time.Minute)))
	if _, err := waiting.Read(make([]byte, 1)); reply.Entry.Type != link.TypeDirectory || !errors.Is(err, io.EOF) {
		t.Errorf("the reply is %+v, and the sandbox's death gave %v", reply, err)
	}
}

func TestDamagedImageIsReported(t *testing.T) {
	h := openHost(t, newDataDir(t))
	s, image := startKernel(t, h, "source"), t.TempDir()
	check(t, s.Checkpoint(testContext(t), image))

	// Missing last pages are found after Restore has returned, and first ones before.
	pages := filepath.Join(image, "pages.img")
	for _, size := range []int64{must(os.Stat(pages))(t).Size() - 4096, 4096} {
		check(t, os.Truncate(pages, size))
		restored, err := h.Restore(testContext(t), "truncated", s.Spec(), Saved{Dir: image})
		if err == nil {
			err = errors.New(awaitDeath(t, restored).Detail)
			check(t, restored.Destroy())
		}
		if !strings.Contains(err.Error(), "EOF") {
			t.Errorf("an image cut to %d bytes gave %q", size, err)
		}
	}

	if _, err := h.Restore(testContext(t), "empty", s.Spec(), Saved{Dir: t.TempDir()}); err == nil || !strings.Contains(err.Error(), "checkpoint.img") {
		t.Errorf("an empty image gave %v", err)
	}
	if ids := must(h.List())(t); len(ids) != 1 {
		t.Errorf("failed restores left %v", ids)
	}
}

func TestCheckpointOnFullDisk(t *testing.T) {
	small := mountSmallDisk(t)
	s := startKernel(t, openHost(t, newDataDir(t)), "full")
	evaluate(t, s, "answer = 42", "0")
	if err := s.Checkpoint(testContext(t), small); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("the checkpoint gave %v", err)
	}
	expect(t, s, "answer", "42")
}

// mountSmallDisk gives a path into a tiny tmpfs in a child's mount namespace.
func mountSmallDisk(t *testing.T) string {
	dir := t.TempDir()
	holder := exec.Command("unshare", "--map-root-user", "--mount", "sh", "-c",
		`mount -t tmpfs -o size=2m tmpfs "$1" && echo && read -r _`, "sh", dir)
	stdin, stdout := must(holder.StdinPipe())(t), must(holder.StdoutPipe())(t)
	check(t, holder.Start())
	t.Cleanup(func() { _ = errors.Join(stdin.Close(), holder.Wait()) })
	must(io.ReadFull(stdout, make([]byte, 1)))(t)
	return procPath(holder.Process.Pid, "root") + dir
}

// TestAsAnotherUser repeats tests as nobody. Without root, they already ran unprivileged.
func TestAsAnotherUser(t *testing.T) {
	t.Parallel()
	runAsNobody(t, false, "TestCheckpointAndRestore", "TestIsolation", "TestMemoryLimit", "TestAdopt", "TestRemoveAfterGatewayWasKilled", "TestDiskRate")
}

func TestAsAnotherUserWithCgroups(t *testing.T) {
	t.Parallel()
	runAsNobody(t, true, "TestDelegatedLimits", "TestMemoryLimit", "TestDiskRate", "TestHostFolders")
}

// TestDelegatedLimits keeps the tests of limits from passing on a mere warning.
func TestDelegatedLimits(t *testing.T) {
	h := openHost(t, newDataDir(t))
	if got := h.Unenforced(h.NewSpec(rootFS(t), testLimits)); len(got) > 0 && (os.Geteuid() == 0 || os.Getenv("DELEGATED") == "true") {
		t.Errorf("limits are missing: %+v", got)
	}
}

// delegate makes cgroups beneath the test's own, gives them to a user, and returns their folders.
func delegate(t *testing.T, uid int) []string {
	parent := cgroup.Claim("cellblock-test")
	group := parent.Group("cellblock-test-" + rand.Text())
	t.Cleanup(func() {
		for _, dir := range group.Folders() {
			_ = os.Remove(filepath.Join(dir, "cellblock-gateway")) // only on v2
		}
		check(t, group.Remove(time.Now().Add(patience)))
	})
	check(t, group.Create(4<<30, maxHostTasks))
	check(t, exec.Command("chown", append([]string{"-R", strconv.Itoa(uid)}, group.Folders()...)...).Run())
	return group.Folders()
}

func runAsNobody(t *testing.T, delegated bool, tests ...string) {
	if os.Geteuid() != 0 {
		for _, shortfall := range Check(libexec()) {
			if shortfall.Fatal {
				t.Errorf("an unprivileged user can't run sandboxes: %+v", shortfall)
			}
		}
		return
	}
	const nobody = 65534
	dir := must(os.MkdirTemp("", "cellblock-nobody-"))(t)
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	check(t, os.Chown(dir, nobody, nobody))
	share := func(from, to string) string {
		to = filepath.Join(dir, to)
		from = must(filepath.EvalSymlinks(from))(t)
		if info := must(os.Stat(from))(t); info.IsDir() || info.Mode()&0o004 == 0 || os.Link(from, to) != nil {
			check(t, exec.Command("cp", "-rL", "--reflink=auto", from, to).Run())
			check(t, exec.Command("chmod", "-R", "a+rX", to).Run())
		}
		return to
	}
	child := exec.CommandContext(t.Context(), shell, "-c", `read -r _; exec "$0" "$@"`, share(must(os.Executable())(t), "test"), "-test.v", "-test.run=^("+strings.Join(tests, "|")+")$")
	child.Dir = dir
	child.Env = []string{"PATH=" + os.Getenv("PATH"), "TMPDIR=" + dir, "DELEGATED=" + strconv.FormatBool(delegated),
		"CELLBLOCK_LIBEXEC=" + share(libexec(), "libexec"), "CELLBLOCK_TEST_ROOTFS=" + share(rootFS(t), "rootfs")}
	child.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	var output strings.Builder
	child.Stdout, child.Stderr = &output, &output
	gate := must(child.StdinPipe())(t)
	check(t, child.Start())
	if delegated {
		for _, folder := range delegate(t, nobody) {
			check(t, os.WriteFile(filepath.Join(folder, "cgroup.procs"), []byte(strconv.Itoa(child.Process.Pid)), 0))
		}
	}
	check(t, gate.Close())
	err := child.Wait()
	for _, test := range tests {
		if err != nil || !strings.Contains(output.String(), "--- PASS: "+test+" ") {
			t.Fatalf("%s as nobody: %v\n%s", test, err, output.String())
		}
	}
}
