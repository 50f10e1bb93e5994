package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/cellblock/cellblock/sandbox/cgroup"
)

func TestMissingBinariesAreFatal(t *testing.T) {
	_, err := Open(Config{DataDir: t.TempDir(), Libexec: t.TempDir()})
	if err == nil || !strings.Contains(err.Error(), "gvisor_sentry") || !strings.Contains(err.Error(), "make build") {
		t.Errorf("Open gave %v", err)
	}
}

func TestMissingLimitsAreFatalOnlyForRoot(t *testing.T) {
	for _, root := range []bool{true, false} {
		got := checkCgroups(map[string]error{cgroup.Memory: fmt.Errorf("the reason: %w", cgroup.ErrNoScope)}, root)
		if len(got) != 1 || got[0].Fatal != root || !strings.Contains(got[0].What, "the reason") || strings.Contains(got[0].Fix, "enable-linger") == root {
			t.Errorf("root %v: %+v", root, got)
		}
	}
}

func TestUserNamespaceFixNamesTheSysctl(t *testing.T) {
	dir := t.TempDir()
	check(t, os.Mkdir(filepath.Join(dir, "kernel"), 0o755))
	check(t, os.WriteFile(filepath.Join(dir, "kernel/unprivileged_userns_clone"), []byte("1\n"), 0o644))
	check(t, os.WriteFile(filepath.Join(dir, "kernel/apparmor_restrict_unprivileged_userns"), []byte("1\n"), 0o644))
	if fix := userNamespaceFix(dir); !strings.Contains(fix, "kernel.apparmor_restrict_unprivileged_userns=0") {
		t.Errorf("the fix is %q", fix)
	}
}

func TestDataDirOnTmpfs(t *testing.T) {
	got := CheckDataDir(filepath.Join(mountSmallDisk(t), "not", "made"))
	if len(got) != 1 || got[0].Fatal || !strings.Contains(got[0].What, "tmpfs") {
		t.Errorf("the shortfalls are %+v", got)
	}
}

func TestNewerRecordIsRefused(t *testing.T) {
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, recordFile), []byte(`{"version":2,"spec":"changed"}`), 0o600))
	if _, err := readRecord(dir); err == nil || !strings.Contains(err.Error(), "version 2") {
		t.Errorf("reading gave %v", err)
	}
}

func TestOutputKeepsAShortCleanTail(t *testing.T) {
	path := filepath.Join(t.TempDir(), "fifo")
	o := must(followOutput(path, anyLine))(t)
	defer o.close()
	check(t, os.WriteFile(path, []byte(strings.Repeat("flood ", 30_000)+"\x1b[2J\xff the end"), 0))
	if tail := o.tail(); len(tail) > 3*detailBytes || !strings.HasSuffix(tail, "the end") || strings.Contains(tail, "\x1b") || !utf8.ValidString(tail) {
		t.Errorf("the tail is %q", tail)
	}
}
