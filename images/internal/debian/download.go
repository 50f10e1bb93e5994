package debian

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/cellblock/cellblock/images/internal/progress"
)

// DpkgConfig leaves manuals and translations out of what dpkg installs.
func DpkgConfig() []byte { return []byte(strings.Join(dpkgOptions, "\n") + "\n") }

// Sources returns a sources.list for a suite.
func Sources(suite string) []byte {
	switch mirror := strings.TrimSpace(os.Getenv("CELLBLOCK_DEBIAN_MIRROR")); {
	case mirror == "":
		return fmt.Appendf(nil, "deb http://deb.debian.org/debian %[1]s main\n"+
			"deb http://deb.debian.org/debian %[1]s-updates main\n"+
			"deb http://deb.debian.org/debian-security %[1]s-security main\n", suite)
	case strings.HasPrefix(mirror, "deb "):
		return []byte(mirror + "\n")
	default:
		return fmt.Appendf(nil, "deb %s %s main\n", mirror, suite)
	}
}

// Download has the host's apt fetch and verify packages, with all that they need and that
// dpkg's status file lacks. It installs nothing, so no package's script runs. It works in the
// empty folder dir and returns the paths of the archives.
func Download(ctx context.Context, display *progress.Display, dir, suite string, status []byte, packages ...string) ([]string, error) {
	keyring := findKeyring()
	if _, err := findTool("apt-get"); err != nil || keyring == "" {
		return nil, errors.New("this machine needs apt and debian-archive-keyring to fetch Debian's packages")
	}
	keys, err := os.ReadFile(keyring)
	if err != nil {
		return nil, err
	}
	// Beneath Dir, apt finds none of the host's settings and hooks.
	config := fmt.Sprintf(`Dir "%[1]s"; Dir::State::status "%[1]s/status"; APT::Sandbox::User "root";
APT::Install-Recommends "false"; Acquire::Languages "none"; Acquire::Retries "3"; pkgCacheGen::ForceEssential ",";
`, dir)
	for _, sub := range []string{"etc/apt/apt.conf.d", "etc/apt/preferences.d", "etc/apt/trusted.gpg.d", "var/lib/apt/lists/partial", "var/cache/apt/archives/partial"} {
		err = errors.Join(err, os.MkdirAll(filepath.Join(dir, sub), 0o755))
	}
	for name, content := range map[string][]byte{
		"apt.conf": []byte(config), "status": status, "etc/apt/sources.list": Sources(suite), "etc/apt/trusted.gpg.d/debian.gpg": keys,
	} {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), content, 0o644))
	}
	if err != nil {
		return nil, err
	}
	for _, args := range [][]string{
		{"apt-get", "update", "--error-on=any"},
		append([]string{"apt-get", "install", "--yes", "--download-only"}, packages...),
	} {
		if err := run(ctx, display, args, "APT_CONFIG="+filepath.Join(dir, "apt.conf")); err != nil {
			return nil, err
		}
	}
	archivesDir := filepath.Join(dir, "var/cache/apt/archives")
	entries, err := os.ReadDir(archivesDir)
	var archives []string
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), ".deb") {
			archives = append(archives, filepath.Join(archivesDir, entry.Name()))
		}
	}
	return archives, err
}

// Unpack gives read a package's files as a tar archive.
func Unpack(ctx context.Context, archive string, read func(context.Context, io.Reader) error) error {
	program, err := findTool("dpkg-deb")
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, program, "--fsys-tarfile", archive)
	files, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return err
	}
	err = read(ctx, files)
	_, _ = io.Copy(io.Discard, files) // its exit status says whether all came
	if err = errors.Join(err, cmd.Wait()); err != nil {
		return fmt.Errorf("unpack %s: %w", filepath.Base(archive), err)
	}
	return nil
}
