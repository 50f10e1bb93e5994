// Package debian has the host's apt choose, fetch and verify Debian's packages. It installs
// none, so no package's script runs on the host. It is the server's own, not a public API.
package debian

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/cellblock/cellblock/images/internal/progress"
)

// DpkgConfig leaves manuals and translations out of what dpkg installs, and keeps the licences.
const DpkgConfig = `force-unsafe-io
path-exclude=/usr/share/doc/*
path-include=/usr/share/doc/*/copyright
path-exclude=/usr/share/info/*
path-exclude=/usr/share/locale/*/*
path-exclude=/usr/share/man/man[1-9]/*
`

// Beneath Dir, apt finds none of the host's settings and hooks. Pattern-Only keeps a misspelt
// name from being taken for a regular expression.
const aptConfig = `Dir "%[1]s"; Dir::State::status "%[1]s/status"; APT::Sandbox::User "root";
APT::Install-Recommends "false"; APT::Cmd::Pattern-Only "true"; pkgCacheGen::ForceEssential ",";
Acquire::Languages "none"; Acquire::Retries "3"; Acquire::PDiffs "false";
`

// Download fetches packages, with all that they need and that dpkg's status file lacks. It
// returns how to install them, and the folder that has their archives. What it keeps beneath
// cache serves the next call, which must not overlap this one or the use of its archives.
func Download(ctx context.Context, display *progress.Display, cache, suite string, status []byte, packages ...string) (Plan, string, error) {
	sources := Sources(suite)
	// apt verifies an archive only as it arrives, so no other source may find it here.
	dir := filepath.Join(cache, fmt.Sprintf("apt-%.8x", sha256.Sum256(sources)))
	if err := configure(ctx, display, dir, sources, status); err != nil {
		return nil, "", err
	}
	aptGet := func(stdout io.Writer, args ...string) error {
		return run(ctx, display, stdout, append([]string{"apt-get"}, args...), "APT_CONFIG="+filepath.Join(dir, "apt.conf"))
	}
	install := slices.Concat([]string{"install", "--yes"}, packages)
	if err := aptGet(nil, "update", "--error-on=any"); err != nil {
		return nil, "", err
	}
	if err := aptGet(nil, append(install, "--download-only")...); err != nil {
		return nil, "", err
	}
	var simulation strings.Builder
	err := aptGet(&simulation, append(install, "--simulate")...)
	plan, archives, now := readPlan(simulation.String()), filepath.Join(dir, "var/cache/apt/archives"), time.Now()
	for _, name := range plan.Archives() {
		err = errors.Join(err, os.Chtimes(filepath.Join(archives, name), now, now)) // a full cache drops its oldest files
	}
	return plan, archives, err
}

func configure(ctx context.Context, display *progress.Display, dir string, sources, status []byte) error {
	if err := CheckHost(); err != nil {
		return err
	}
	settings, err := HostSettings(ctx, display)
	keys, keysErr := os.ReadFile(findKeyring())
	if err = errors.Join(err, keysErr); err != nil {
		return err
	}
	for _, sub := range []string{"etc/apt/apt.conf.d", "etc/apt/preferences.d", "etc/apt/trusted.gpg.d", "var/lib/apt/lists/partial", "var/cache/apt/archives/partial"} {
		err = errors.Join(err, os.MkdirAll(filepath.Join(dir, sub), 0o755))
	}
	for name, content := range map[string][]byte{
		"apt.conf": []byte(fmt.Sprintf(aptConfig, dir) + settings), "status": status,
		"etc/apt/sources.list": sources, "etc/apt/trusted.gpg.d/debian.gpg": keys,
	} {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), content, 0o644))
	}
	return err
}

// ReadFiles gives read a package's files as a tar archive.
func ReadFiles(ctx context.Context, archive string, read func(context.Context, io.Reader) error) error {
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
