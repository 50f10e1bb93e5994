//go:build soak

package release

import (
	"bufio"
	"debug/buildinfo"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/cellblock/cellblock/e2e/harness"
	"github.com/cellblock/cellblock/internal/version"
)

// TestInstallations goes by what is committed, since it starts from a clone.
func TestInstallations(t *testing.T) {
	work := t.TempDir()
	clone, prefix := filepath.Join(work, "a clone"), filepath.Join(work, "my programs")
	run(t, checkout, "git", "clone", "--quiet", ".", clone)
	commit := run(t, clone, "git", "rev-parse", "HEAD")[:12]
	run(t, clone, "make", "install", "PREFIX="+prefix)
	run(t, clone, "make", "install", "PREFIX=/opt/cellblock", "DESTDIR="+work+"/staged")
	run(t, clone, "make", "dist")
	if changes := run(t, clone, "git", "status", "--porcelain"); changes != "" {
		t.Errorf("the build changed the checkout:\n%s", changes)
	}

	dist := filepath.Join(clone, "dist")
	tarball := "cellblock-" + version.Number + "-linux-" + runtime.GOARCH
	deb := "./cellblock_" + version.Number + "_" + runtime.GOARCH + ".deb"
	run(t, dist, "sha256sum", "--check", "SHA256SUMS")
	run(t, dist, "tar", "-C", work, "-xf", tarball+".tar.gz")
	run(t, dist, "dpkg-deb", "--extract", deb, work+"/deb")
	harness.Contains(t, run(t, dist, "apt-get", "install", "--simulate", "--reinstall", deb), "Inst cellblock ")
	if err := os.RemoveAll(clone); err != nil {
		t.Fatal(err)
	}

	for i, installed := range []struct{ name, dir, prefix string }{
		{"PREFIX", prefix, prefix},
		{"DESTDIR", work + "/staged/opt/cellblock", "/opt/cellblock"},
		{"tarball", filepath.Join(work, tarball), "/usr/local"},
		{"deb", work + "/deb/usr", "/usr"},
	} {
		t.Run(installed.name, func(t *testing.T) {
			t.Setenv("CELLBLOCK_BIN", installed.dir+"/bin/cellblock")
			t.Setenv("CELLBLOCK_LIBEXEC", "")
			t.Setenv("CELLBLOCK_CACHE_DIR", work+"/cache")
			harness.Contains(t, run(t, work, harness.Binary(t), "version"), commit+"\n", pinnedGVisor(t))
			harness.Contains(t, read(t, installed.dir+"/lib/systemd/system/cellblock.service"),
				`ExecStart="`+installed.prefix+`/libexec/cellblock/cellblock-service"`)
			checkNotices(t, installed.dir)

			log := serveAndRunACell(t, work)
			if built := strings.Contains(log, "Building image python3"); built != (i == 0) {
				t.Errorf("only the first installation should build the image; this one's log:\n%s", log)
			}
		})
	}
}

// checkNotices compares the notices with what each program says that it was linked from.
func checkNotices(t *testing.T, dir string) {
	doc := dir + "/share/doc/cellblock/"
	harness.Contains(t, read(t, doc+"LICENSE"), "Apache License", "END OF TERMS AND CONDITIONS")
	harness.Contains(t, read(t, doc+"NOTICE"), "THIRD-PARTY-NOTICES")
	notices := read(t, doc+"THIRD-PARTY-NOTICES")
	for _, program := range []string{"bin/cellblock", "libexec/cellblock/cellblock-guest", "libexec/cellblock/runsc", "libexec/cellblock/gvisor-bin/gvisor_sentry"} {
		info, err := buildinfo.ReadFile(filepath.Join(dir, program))
		if err != nil {
			t.Fatal(err)
		}
		parts := []string{"Go " + strings.TrimPrefix(info.GoVersion, "go")}
		if info.Main.Path == "gvisor.dev/gvisor" {
			parts = append(parts, info.Main.Path+" "+info.Main.Version)
		}
		for _, module := range info.Deps {
			parts = append(parts, module.Path+" "+module.Version)
		}
		for _, part := range parts {
			_, rest, _ := strings.Cut(notices, "=\n"+part+"\nIn: ")
			users, text, _ := strings.Cut(rest, "\n")
			if !strings.Contains(users+",", filepath.Base(program)+",") || !strings.HasPrefix(text, "\n--- ") {
				t.Errorf("%s has %s, and the notices don't say so", program, part)
			}
		}
	}
}

// serveAndRunACell starts the gateway by itself, as the harness would neither wait for an
// image's build nor leave it to make its own template.
func serveAndRunACell(t *testing.T, dir string) (log string) {
	data := t.TempDir()
	var stderr strings.Builder
	serve := exec.Command(harness.Binary(t), "serve", "--listen=127.0.0.1:0", "--data-dir="+data, "--pool-memory=0")
	serve.Dir, serve.Stderr = dir, &stderr
	stdout, err := serve.StdoutPipe()
	if err == nil {
		err = serve.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	stop := func() { _ = serve.Process.Signal(os.Interrupt) }
	defer time.AfterFunc(30*time.Minute, stop).Stop()
	defer func() {
		stop()
		err := serve.Wait()
		if log = stderr.String(); err != nil || t.Failed() {
			t.Errorf("the gateway ended with %v:\n%s", err, log)
		}
	}()

	greeting, _ := bufio.NewReader(stdout).ReadString('\n')
	url, found := strings.CutPrefix(strings.TrimSpace(greeting), "Cellblock is listening on ")
	if !found {
		t.Fatal("the gateway did not start")
	}
	const cell = "import os, pandas; print('sum', pandas.Series([40, 2]).sum(), flush=True); os.system('dmesg')"
	harness.Contains(t, run(t, dir, harness.Binary(t), "exec", "--url="+url, "--data-dir="+data, cell), "sum 42", "Starting gVisor")
	return ""
}
