package install

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/cellblock/cellblock/images/internal/debian"
	"github.com/cellblock/cellblock/images/internal/progress"
	"github.com/cellblock/cellblock/images/rootfs"
)

const (
	lentArchives = buildDir + "/debs"
	lentSources  = "etc/apt/sources.list.d/cellblock.list"
	lentSettings = "etc/apt/apt.conf.d/99cellblock"
	dpkgSettings = "etc/dpkg/dpkg.cfg.d/cellblock"
	statusFile   = "var/lib/dpkg/status"
	standIns     = buildDir + "/stand-ins"
)

var codenamePattern = regexp.MustCompile(`(?m)^VERSION_CODENAME="?([a-z]+)`)

// Bootstrap installs a minimal Debian, with apt, in an empty tree.
func (w *Installer) Bootstrap(ctx context.Context, suite string) error {
	essential := fmt.Sprintf("?and(?essential,?codename(%s))", suite)
	packages := []string{essential, "apt", "ca-certificates", "debconf", "mawk", "netbase", "procps", "tzdata"}
	// The bare files are enough to run dpkg, which then installs them properly.
	plan, err := w.fetch(ctx, suite, nil, packages, func(archive string) error {
		return debian.ReadFiles(ctx, archive, w.Tree.ApplyLayer)
	})
	if err != nil {
		return err
	}
	for _, excluded := range []string{"doc", "info", "locale", "man"} {
		w.Tree.Remove("usr/share/" + excluded)
	}
	if err := errors.Join(
		w.Tree.WriteFile(dpkgSettings, []byte(debian.DpkgConfig), plainFile),
		w.Tree.WriteFile(statusFile, nil, plainFile)); err != nil {
		return err
	}
	w.steps = append(w.steps, step{title: "Installing Debian's base system", describe: countPackages(plan), script: `cd ` + lentArchives + `
for first in base-passwd mawk base-files dpkg libc6 perl-base debconf; do
	dpkg --force-depends --install "$first"_*.deb
	rm "$first"_*.deb
done
dpkg --force-depends --unpack *.deb
dpkg --configure --pending`})
	return w.run(ctx)
}

// fetch downloads packages on the host, and lends them to the build. each may be nil.
func (w *Installer) fetch(ctx context.Context, suite string, status []byte, packages []string, each func(archive string) error) (plan debian.Plan, err error) {
	w.Display.Step("Downloading Debian's packages")
	err = w.Downloads.Use(ctx, func() { w.Display.Detail("Waiting for another build's downloads") }, func(cache string) error {
		var dir string
		if plan, dir, err = debian.Download(ctx, w.Display, cache, suite, status, packages...); err != nil {
			return err
		}
		for _, name := range plan.Archives() {
			err := w.Tree.Copy(ctx, os.DirFS(dir), name, lentArchives+"/"+name)
			if err == nil && each != nil {
				err = each(filepath.Join(dir, name))
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	return plan, err
}

func (w *Installer) planApt(ctx context.Context, packages []string) error {
	if len(packages) == 0 {
		return nil
	}
	sources, _ := fs.Glob(w.Tree, "etc/apt/sources.list.d/*")
	if w.Tree.Has("usr/bin/apt-get") && (len(sources) > 0 || w.Tree.Has("etc/apt/sources.list")) {
		w.planOwnApt(packages)
		return LendApt(ctx, w.Tree, true) // what was added to one of Cellblock's bases goes beside Debian's
	}
	release, _ := readFile(w.Tree, "etc/os-release") // without it, the base is no Debian
	suite := codenamePattern.FindSubmatch(release)
	status, err := readFile(w.Tree, statusFile)
	if suite == nil || err != nil {
		return errors.New("apt packages need a base that is Debian, or that has apt and its sources")
	}
	if !w.Tree.Has("usr/bin/apt-get") {
		packages = append([]string{"apt"}, packages...)
	}
	plan, err := w.fetch(ctx, string(suite[1]), status, packages, nil)
	if err != nil {
		return err
	}
	w.planDpkg(plan)
	settings, err := debian.HostSettings(ctx, w.Display)
	return errors.Join(err,
		// Set-up commands may run apt.
		w.Tree.WriteFile(lentSources, debian.Sources(string(suite[1])), plainFile),
		w.Tree.WriteFile(lentSettings, []byte(settings), plainFile),
		w.Tree.WriteFile(standIns+"/py3compile", []byte("#!/bin/sh\n: >"+standIns+"/compile\n"), rootfs.Attributes{Mode: 0o755}))
}

// LentToApt are the files that LendApt may add.
var LentToApt = []string{lentSources, lentSettings}

// LendApt gives Debian's sources to a tree that comes from one of Cellblock's bases, which keep none.
// Only the operator's builds get a mirror's password.
func LendApt(ctx context.Context, tree *rootfs.Tree, withPassword bool) error {
	release, _ := readFile(tree, "etc/os-release") // without it, the base is no Debian
	suite := codenamePattern.FindSubmatch(release)
	if suite == nil || !tree.Has(dpkgSettings) {
		return nil
	}
	sources := debian.Sources(string(suite[1]))
	if !withPassword {
		sources = debian.PublicSources(string(suite[1]))
	}
	settings, _ := debian.HostSettings(ctx, progress.To(func(string) {})) // a host without apt has none
	return errors.Join(tree.WriteFile(lentSources, sources, plainFile), tree.WriteFile(lentSettings, []byte(settings), plainFile))
}

var dpkgActions = map[debian.Verb]string{
	debian.Unpack:    "--no-triggers --auto-deconfigure --unpack",
	debian.Configure: "--no-triggers --configure",
	debian.Remove:    "--no-triggers --force-depends --remove",
}

// planDpkg does as apt would, without the seconds that it needs to read its lists again.
func (w *Installer) planDpkg(plan debian.Plan) {
	const dpkg = "dpkg --force-confdef --force-confold "
	script := "PATH=" + standIns + ":/usr/sbin:/usr/bin:/sbin:/bin\n"
	for _, batch := range plan {
		if batch.Verb == debian.Unpack {
			script += "cd " + lentArchives + "\n"
		}
		script += dpkg + dpkgActions[batch.Verb] + " " + quote(batch.Targets...) + "\n"
	}
	w.steps = append(w.steps, step{title: "Installing the apt packages", describe: countPackages(plan), script: script + dpkg + "--configure --pending"})
	// py3compile would start two Pythons for each package, use one core, and compile the tests.
	// Some packages ship invalid samples, hence the ignored status.
	w.add("Compiling Python's modules", `[ ! -e `+standIns+`/compile ] ||
find /usr/lib/python3* -name tests -prune -o -name '*.py' -print0 | xargs -0 -n 1000 -P "$(nproc)" /usr/bin/python3 -m compileall -qq || :`)
}

// countPackages makes dpkg's lines say how far it has come.
func countPackages(plan debian.Plan) func(string) string {
	total, counts := len(plan.Archives()), map[string]int{}
	return func(line string) string {
		for _, verb := range []string{"Unpacking ", "Setting up "} {
			if rest, ok := strings.CutPrefix(line, verb); ok {
				counts[verb]++
				name, _, _ := strings.Cut(rest, " ")
				return fmt.Sprintf("%s%d of %d: %s", verb, min(counts[verb], total), total, name)
			}
		}
		return ""
	}
}

// planOwnApt is for a base that has its own sources, of which the host knows nothing.
func (w *Installer) planOwnApt(packages []string) {
	const archives = keptDir + "/apt"
	options := `-o Acquire::Retries=3 -o Acquire::Languages=none -o Dpkg::Use-Pty=0 ${SSL_CERT_FILE:+-o Acquire::https::CAInfo="$SSL_CERT_FILE"}`
	// Pattern-Only keeps a misspelt name from being taken for a regular expression.
	w.add("Installing the apt packages", fmt.Sprintf(`mkdir -p %[3]s/partial
apt-get %[1]s update -o APT::Update::Error-Mode=any
apt-get %[1]s -o Dir::Cache::Archives=%[3]s -o APT::Cmd::Pattern-Only=true install --yes --no-install-recommends %[2]s
apt-get clean
rm -rf /var/lib/apt/lists/*`, options, quote(packages...), archives))
}

const maxReadBytes = 32 << 20

// readFile bounds what a base or a build could make huge.
func readFile(tree *rootfs.Tree, name string) ([]byte, error) {
	if info, err := fs.Stat(tree, name); err == nil && info.Size() > maxReadBytes {
		return nil, fmt.Errorf("/%s is over %d MiB", name, maxReadBytes>>20)
	}
	return fs.ReadFile(tree, name)
}
