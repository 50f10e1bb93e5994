package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cellblock/cellblock/sandbox/sentry/abi"
)

// newFolder makes a private folder. A name that ends in a slash is a folder, and a file holds its name.
func newFolder(t *testing.T, uid, gid int, names ...string) string {
	t.Helper()
	dir := t.TempDir()
	check(t, errors.Join(os.Chmod(dir, 0o700), os.Chown(dir, uid, gid)))
	for _, name := range names {
		path := filepath.Join(dir, name)
		if strings.HasSuffix(name, "/") {
			check(t, os.Mkdir(path, 0o700))
		} else {
			check(t, os.WriteFile(path, []byte(name), 0o600))
		}
		check(t, os.Chown(path, uid, gid))
	}
	return dir
}

func listFolder(t *testing.T, dir string) (names []string) {
	check(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, _ fs.DirEntry, err error) error {
		names = append(names, path)
		return err
	}))
	return names[1:]
}

func checkpointOf(t *testing.T, s *Sandbox) string {
	t.Helper()
	dir := t.TempDir()
	check(t, s.Checkpoint(testContext(t), dir))
	return dir
}

func TestHostFolders(t *testing.T) {
	t.Parallel()
	h := openHost(t, newDataDir(t))
	spec := h.NewSpec(rootFS(t), testLimits)
	spec.Options.Mounts = "/data/set:/workspace"
	empty := startKernelWith(t, h, "template", spec)
	evaluate(t, empty, probes, "0")
	template := checkpointOf(t, empty)
	check(t, empty.Destroy())
	restore := func(t *testing.T, image string, folders ...Folder) *Sandbox {
		s := must(h.Restore(testContext(t), "session", spec, Saved{Dir: image}, folders...))(t)
		t.Cleanup(func() { check(t, s.Destroy()) })
		return s
	}
	owners := [][2]int{{os.Geteuid(), os.Getegid()}}
	if os.Geteuid() == 0 {
		owners = append(owners, [2]int{4321, 70000})
	}
	for _, who := range owners {
		t.Run(fmt.Sprint("owned by ", who), func(t *testing.T) {
			work, data := newFolder(t, who[0], who[1], "mine", "sub/"), newFolder(t, who[0], who[1], "table")
			outside := newFolder(t, who[0], who[1], "secret")
			check(t, os.Symlink(filepath.Join(outside, "secret"), filepath.Join(work, "absolute")))
			check(t, os.Symlink("../"+filepath.Base(outside)+"/secret", filepath.Join(work, "relative")))
			check(t, unix.Mkfifo(filepath.Join(work, "fifo"), 0o600))
			for _, dir := range []string{work, data} {
				listener := must(net.Listen("unix", fmt.Sprintf("/proc/self/fd/%d/s", keepOpen(t, dir).Fd())))(t)
				t.Cleanup(func() { _ = listener.Close() })
				check(t, os.Chmod(filepath.Join(dir, "s"), 0o777))
			}
			check(t, os.Chmod(filepath.Join(work, "fifo"), 0o666))

			s := restore(t, template, Folder{work, "/workspace"}, Folder{data, "/data/set"})
			expectAll(t, s, [][2]string{
				{`os.getcwd(), open("mine").read(), os.stat("mine").st_uid`, "('/workspace', 'mine', 1000)"},
				{`open("mine", "a").write("!"), open("sub/new", "w").write("x"), os.mkdir("made"), os.link("mine", "hard")`, "(1, 1, None, None)"},
				{`open("/data/set/table").read(), outcome(open, "/data/set/table", "w"), outcome(os.mkdir, "/data/set/new")`, "('table', 'EROFS', 'EROFS')"},
				{`outcome(open, "absolute"), outcome(open, "relative")`, "('ENOENT', 'ENOENT')"},
				{`outcome(dial, "s"), outcome(dial, "/data/set/s")`, "('ECONNREFUSED', 'ECONNREFUSED')"},
				{`outcome(os.open, "fifo", os.O_RDWR)`, "EPERM"},
				{`outcome(dial, (own := socket.create_server("own", family=socket.AF_UNIX)).getsockname())`, "ok"},
				{`outcome(os.chmod, "hard", 0o755)`, "ok"},
				{`{outcome(f, m) for m in (0o4755, 0o2755) for f in (
					lambda m: os.chmod("mine", m), lambda m: os.fchmod(os.open("mine", 0), m),
					lambda m: os.chmod("mine", m, dir_fd=os.open(".", 0)),
					lambda m: os.open("planted", os.O_CREAT, m), lambda m: os.mknod("planted", 0o100000 | m))}`, "{'EPERM'}"},
				{`outcome(os.mknod, "planted", 0o20600, 0), outcome(os.mknod, "planted", 0o60600, 2049)`, "('EPERM', 'EPERM')"},
				{`outcome(os.chown, "mine", 0, 0)`, "EPERM"},
			})
			expectGuestOutOfReach(t, s)
			for _, name := range []string{"sub/new", "made"} {
				var stat unix.Stat_t
				check(t, unix.Stat(filepath.Join(work, name), &stat))
				if got := [2]int{int(stat.Uid), int(stat.Gid)}; got != who {
					t.Errorf("%s belongs to %v", name, got)
				}
			}
			if text := string(must(os.ReadFile(filepath.Join(work, "mine")))(t)); text != "mine!" {
				t.Errorf("the host reads %q", text)
			}
			check(t, os.WriteFile(filepath.Join(work, "mine"), []byte("changed"), 0))
			check(t, os.Remove(filepath.Join(work, "sub/new")))
			expect(t, s, `(open("mine").read(), os.listdir("sub"))`, "('changed', [])")
		})
	}

	t.Run("changed while asleep", func(t *testing.T) {
		who := owners[len(owners)-1]
		work := newFolder(t, who[0], who[1], "a/", "a/cwd/", "removed", "mapped", "replaced", "linked/", "linked/file", "kept")
		outside, folder := t.TempDir(), Folder{work, "/workspace"}
		s := restore(t, template, folder)
		evaluate(t, s, `import mmap
held = [open(name, "r+") for name in ("removed", "mapped", "replaced", "linked/file")]
view = mmap.mmap(held[1].fileno(), 0)
os.chdir("a/cwd")`, "0")
		at := func(name string) string { return filepath.Join(work, name) }
		check(t, errors.Join(os.Remove(at("removed")), os.Rename(at("kept"), at("replaced"))))
		image := checkpointOf(t, s)
		check(t, s.Destroy())
		check(t, errors.Join(os.RemoveAll(at("a")), os.Rename(at("mapped"), at("moved")),
			os.RemoveAll(at("linked")), os.Symlink(outside, at("linked"))))
		want := listFolder(t, work)
		for range 2 {
			s = restore(t, image, folder)
			expect(t, s, `(len(held), open("/workspace/replaced").read(), os.path.exists("/workspace/removed"), os.path.exists("/workspace/a"))`,
				"(4, 'kept', False, False)")
			if got := listFolder(t, work); !slices.Equal(got, want) || len(listFolder(t, outside)) > 0 || must(os.Readlink(at("linked")))(t) != outside {
				t.Errorf("the folder holds %v, want %v; outside are %v", got, want, listFolder(t, outside))
			}
			image = checkpointOf(t, s)
			check(t, s.Destroy())
		}
	})

	t.Run("whatever is done with what was cut off", func(t *testing.T) {
		work := newFolder(t, os.Geteuid(), os.Getegid(), "a/", "a/file", "a/own/", "a/own/file")
		folder := Folder{work, "/workspace"}
		s := restore(t, template, folder)
		evaluate(t, s, `import ctypes, fcntl, mmap
os.symlink("file", "a/link"); os.mkfifo("a/fifo"); server = socket.create_server("a/socket", family=socket.AF_UNIX)
fds = [os.open(*how) for how in (("a/file", os.O_RDWR), ("a", 0), ("a/link", os.O_PATH | os.O_NOFOLLOW), ("a/fifo", os.O_RDWR), ("a/own", 0), ("a/own/file", 0))]
os.remove("a/own/file"); os.rmdir("a/own")
libc = ctypes.CDLL(None); libc.inotify_add_watch(libc.inotify_init(), b"a/file", 0xfff)
def try_all():
    for fd in fds:
        for call in (os.fstat, os.fsync, os.fstatvfs, os.listdir, os.listxattr, os.utime, os.fchdir, lambda fd: os.fchmod(fd, 0o700),
                     lambda fd: os.lseek(fd, 0, 2), lambda fd: os.posix_fallocate(fd, 0, 9), lambda fd: fcntl.lockf(fd, fcntl.LOCK_SH),
                     lambda fd: fcntl.flock(fd, fcntl.LOCK_SH), lambda fd: os.close(os.open(f"/proc/self/fd/{fd}", os.O_NONBLOCK)),
                     lambda fd: os.mkdir("new", dir_fd=fd), lambda fd: os.mkfifo("new", dir_fd=fd), lambda fd: os.stat("../a", dir_fd=fd),
                     lambda fd: os.rename("fifo", "other", src_dir_fd=fd, dst_dir_fd=fd), lambda fd: mmap.mmap(fd, 1, prot=mmap.PROT_READ)):
            outcome(call, fd)
    os.sync(); os.chdir("/workspace")
    return outcome(os.ftruncate, fds[0], 0), os.pread(fds[-1], 99, 0), os.listdir()`, "0")
		check(t, os.RemoveAll(filepath.Join(work, "a")))
		for _, code := range []string{"", "", "for fd in fds: os.close(fd)"} {
			image := checkpointOf(t, s)
			check(t, s.Destroy())
			s = restore(t, image, folder)
			expect(t, s, "try_all()", "('EBADF', b'a/own/file', [])")
			evaluate(t, s, code, "0")
		}
		checkpointOf(t, s)
	})

	t.Run("seen to go, with a FIFO and a watched file in it", func(t *testing.T) {
		work := newFolder(t, os.Geteuid(), os.Getegid(), "a/", "a/b/", "a/b/watched")
		s := restore(t, template, Folder{work, "/workspace"})
		evaluate(t, s, `os.mkfifo("a/fifo"); fifo = os.open("a/fifo", os.O_RDWR); os.write(fifo, b"kept")
import ctypes; libc = ctypes.CDLL(None); watcher = libc.inotify_init(); libc.inotify_add_watch(watcher, b"a/b/watched", 0xfff)`, "0")
		check(t, os.RemoveAll(filepath.Join(work, "a")))
		expect(t, s, `os.path.exists("a")`, "False")
		image := checkpointOf(t, s)
		check(t, s.Destroy())
		expect(t, restore(t, image, Folder{work, "/workspace"}), "(os.read(fifo, 9), os.close(watcher))", "(b'kept', None)")
	})

	t.Run("in a copy of the folder, and with two names", func(t *testing.T) {
		work := newFolder(t, os.Geteuid(), os.Getegid(), "sub/", "sub/kept", "grown", "first")
		s := restore(t, template, Folder{work, "/workspace"})
		evaluate(t, s, `held = [open(name, "r+b", 0) for name in ("sub/kept", "grown", "first")]
os.link("first", "second"); os.remove("first"); held.append(open("second", "rb", 0))`, "0")
		image := checkpointOf(t, s)
		check(t, s.Destroy())
		copied := filepath.Join(t.TempDir(), "copy")
		check(t, errors.Join(exec.Command("cp", "-a", work, copied).Run(), os.WriteFile(copied+"/grown", []byte("more than it was"), 0)))
		s = restore(t, image, Folder{copied, "/workspace"})
		if got := s.FileChanges(time.Time{}); !slices.Equal(got, []FileChange{{"/workspace/grown", abi.FileLost}}) {
			t.Errorf("the changes are %v", got)
		}
		expect(t, s, `(held[0].read(), outcome(held[1].read), held[2].write(b"F"), open("second").read())`, "(b'sub/kept', 'EBADF', 1, 'First')")
		checkpointOf(t, s)
	})

	for _, folder := range []Folder{{"/no/such/folder", "/workspace"}, {"", "/workspace"}, {t.TempDir(), "/etc"}, {rootFS(t), "/workspace"}} {
		if _, err := h.Start(testContext(t), "bad", spec, folder); err == nil || !strings.Contains(err.Error(), folder.Destination) {
			t.Errorf("%+v gave %v", folder, err)
		}
	}
}

func keepOpen(t *testing.T, path string) *os.File {
	f := must(os.Open(path))(t)
	t.Cleanup(func() { _ = f.Close() })
	return f
}
