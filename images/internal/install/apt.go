package install

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"github.com/cellblock/cellblock/images/internal/debian"
	"github.com/cellblock/cellblock/images/rootfs"
)

// Suite is the release of the base named debian.
const Suite = "trixie"

const (
	lentArchives = buildDir + "/debs"
	lentSources  = "etc/apt/sources.list.d/cellblock.list"
	statusFile   = "var/lib/dpkg/status"
)

var codenamePattern = regexp.MustCompile(`(?m)^VERSION_CODENAME="?([a-z]+)`)

// Bootstrap installs a minimal Debian, with apt, in an empty tree.
func (w *Workshop) Bootstrap(ctx context.Context) error {
	archives, err := w.fetch(ctx, Suite, nil, "?essential", "apt", "ca-certificates", "mawk", "netbase", "procps", "tzdata")
	if err != nil {
		return err
	}
	// The bare files are enough to run dpkg, which then installs them properly.
	for _, archive := range archives {
		if err := debian.Unpack(ctx, archive, w.Tree.ApplyLayer); err != nil {
			return err
		}
	}
	for _, excluded := range []string{"doc", "info", "locale", "man"} {
		w.Tree.Remove("usr/share/" + excluded)
	}
	if err := errors.Join(
		w.Tree.WriteFile("etc/dpkg/dpkg.cfg.d/cellblock", debian.DpkgConfig(), plainFile),
		w.Tree.WriteFile(statusFile, nil, plainFile)); err != nil {
		return err
	}
	w.add("Installing Debian's base system", `cd `+lentArchives+`
for first in base-passwd mawk base-files dpkg libc6 perl-base debconf; do
	dpkg --force-depends --install "$first"_*.deb
	rm "$first"_*.deb
done
dpkg --force-depends --unpack *.deb
dpkg --configure --pending`)
	return w.run(ctx)
}

// fetch downloads packages on the host, and lends them to the build.
func (w *Workshop) fetch(ctx context.Context, suite string, status []byte, packages ...string) ([]string, error) {
	w.Display.Step("Downloading Debian's packages")
	dir, err := w.Scratch()
	if err != nil {
		return nil, err
	}
	archives, err := debian.Download(ctx, w.Display, dir, suite, status, packages...)
	if err != nil {
		return nil, err
	}
	for _, archive := range archives {
		if err := w.Tree.Copy(ctx, os.DirFS(filepath.Dir(archive)), filepath.Base(archive), lentArchives+"/"+filepath.Base(archive)); err != nil {
			return nil, err
		}
	}
	return archives, nil
}

func (w *Workshop) planApt(ctx context.Context, packages []string) error {
	if len(packages) == 0 {
		return nil
	}
	release, _ := readFile(w.Tree, "etc/os-release") // without it, the base is no Debian
	suite := codenamePattern.FindSubmatch(release)
	sources, _ := fs.Glob(w.Tree, "etc/apt/sources.list.d/*")
	hasApt, hasSources := w.Tree.Has("usr/bin/apt-get"), len(sources) > 0 || w.Tree.Has("etc/apt/sources.list")
	if !hasApt || !hasSources {
		status, err := readFile(w.Tree, statusFile)
		if suite == nil || err != nil {
			return errors.New("apt packages need a base that is Debian, or that has apt and its sources")
		}
		if err := w.Tree.WriteFile(lentSources, debian.Sources(string(suite[1])), plainFile); err != nil {
			return err
		}
		if !hasApt {
			if _, err := w.fetch(ctx, string(suite[1]), status, "apt"); err != nil {
				return err
			}
			w.add("Installing apt", "dpkg --install "+lentArchives+"/*.deb")
		}
	}
	options := `-o Acquire::Retries=3 -o Acquire::Languages=none -o Dpkg::Use-Pty=0 ${SSL_CERT_FILE:+-o Acquire::https::CAInfo="$SSL_CERT_FILE"}`
	// Pattern-Only keeps a misspelt name from being taken for a regular expression.
	w.add("Installing the apt packages", fmt.Sprintf(`apt-get %[1]s update -o APT::Update::Error-Mode=any
apt-get %[1]s -o APT::Cmd::Pattern-Only=true install --yes --no-install-recommends %[2]s
apt-get clean
rm -rf /var/lib/apt/lists/*`, options, quote(packages...)))
	return nil
}

const maxReadBytes = 32 << 20

// readFile bounds what a base or a build could make huge.
func readFile(tree *rootfs.Tree, name string) ([]byte, error) {
	if info, err := fs.Stat(tree, name); err == nil && info.Size() > maxReadBytes {
		return nil, fmt.Errorf("/%s is over %d MiB", name, maxReadBytes>>20)
	}
	return fs.ReadFile(tree, name)
}
