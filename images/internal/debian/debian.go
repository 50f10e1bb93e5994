// Package debian makes a Debian root with mmdebstrap and packs it as EROFS, as root or in a
// user namespace. It is the server's own, not a public API.
package debian

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/cellblock/cellblock/images/internal/progress"
)

var (
	//go:embed prepare.sh
	prepareScript string
	//go:embed seal.sh
	sealScript string
)

// dpkgOptions leave out manuals and translations, and keep the licences.
var dpkgOptions = []string{
	"force-unsafe-io",
	"path-exclude=/usr/share/doc/*",
	"path-include=/usr/share/doc/*/copyright",
	"path-exclude=/usr/share/info/*",
	"path-exclude=/usr/share/locale/*/*",
	"path-exclude=/usr/share/man/man[1-9]/*",
}

// erofsOptions make a file that gVisor can map: no compression, inline data or extended
// attributes. Modification times stay, because Python's byte code is checked against them.
var erofsOptions = []string{"-E", "noinline_data", "-x", "-1"}

// packedName is the EROFS file. It is written inside the root because that is the only
// folder that the namespace's root user can write to.
const packedName = "rootfs.erofs"

// Recipe says what goes into a root.
type Recipe struct {
	Suite    string
	Packages []string
	Setup    string // a trusted shell script, run as root in the new root and outside gVisor
}

// Inputs returns everything but the archive's state that decides what the recipe builds.
func (r Recipe) Inputs() any {
	return []any{r, prepareScript, sealScript, dpkgOptions, erofsOptions}
}

// Tree is a scratch folder in which one root is built.
type Tree struct{ Dir string }

const treePrefix = "cellblock-build-"

// NewTree makes an empty tree. It is not under the user's home, which the subordinate ids of
// a user namespace often can't enter, nor by default under /tmp, which is often in memory.
func NewTree() (Tree, error) {
	parent := os.Getenv("TMPDIR")
	if parent == "" {
		parent = "/var/tmp"
	}
	parent, err := filepath.Abs(parent)
	if err != nil {
		return Tree{}, err
	}
	dir, err := os.MkdirTemp(parent, treePrefix)
	if err != nil {
		return Tree{}, fmt.Errorf("make a scratch folder (TMPDIR says where): %w", err)
	}
	return Tree{Dir: dir}, os.Chmod(dir, 0o755)
}

// Root is the folder that holds the built system.
func (t Tree) Root() string { return filepath.Join(t.Dir, "root") }

// Packed is the EROFS file that Build leaves.
func (t Tree) Packed() string { return filepath.Join(t.Root(), packedName) }

// Build installs the recipe in the tree and packs it.
func (t Tree) Build(ctx context.Context, r Recipe, display *progress.Display) error {
	if err := run(ctx, display, t.bootstrapArgs(r)); err != nil {
		return fmt.Errorf("install Debian %s: %w", r.Suite, err)
	}
	display.Step("Packing the file system")
	if err := run(ctx, display, asTreeOwner("sh", "-c", sealScript, "seal", t.Root())); err != nil {
		return fmt.Errorf("seal the root: %w", err)
	}
	pack := append(asTreeOwner("mkfs.erofs"), erofsOptions...)
	pack = append(pack, "--quiet", "--exclude-path="+packedName, t.Packed(), t.Root())
	if err := run(ctx, display, pack); err != nil {
		return fmt.Errorf("pack the root: %w", err)
	}
	return nil
}

func (t Tree) bootstrapArgs(r Recipe) []string {
	mode := "unshare"
	if os.Geteuid() == 0 {
		mode = "root"
	}
	args := []string{
		"mmdebstrap", "--verbose", "--mode=" + mode, "--variant=essential", "--format=directory",
		// Ubuntu's apt does not trust Debian's keys by itself.
		"--keyring=" + findKeyring(),
		"--aptopt=Acquire::Retries \"3\"",
		"--include=" + strings.Join(r.Packages, ","),
		"--customize-hook=" + hookInRoot(prepareScript),
		"--customize-hook=" + hookInRoot(r.Setup),
	}
	for _, option := range dpkgOptions {
		args = append(args, "--dpkgopt="+option)
	}
	args = append(args, r.Suite, t.Root())
	if mirror := os.Getenv("CELLBLOCK_DEBIAN_MIRROR"); mirror != "" {
		args = append(args, mirror)
	}
	return args
}

// hookInRoot is an mmdebstrap hook that runs script in the new root with a clean environment.
func hookInRoot(script string) string {
	return `chroot "$1" env -i PATH=/usr/sbin:/usr/bin LANG=C.UTF-8 sh -c ` + shellQuote(script)
}

func shellQuote(text string) string {
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// asTreeOwner wraps a command so that it sees the root's files with their real owners.
func asTreeOwner(args ...string) []string {
	if os.Geteuid() == 0 {
		return args
	}
	return append([]string{"mmdebstrap", "--unshare-helper"}, args...)
}

// Remove deletes the tree, however far its build got. It is repeatable.
func (t Tree) Remove() error {
	if !strings.HasPrefix(filepath.Base(t.Dir), treePrefix) {
		return fmt.Errorf("%s is not a build's scratch folder", t.Dir)
	}
	info, err := os.Lstat(t.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	// The parent is shared: once our folder is gone, anyone can make another by its name.
	if !info.IsDir() || !ownedByCaller(info) {
		return fmt.Errorf("%s is not this user's folder", t.Dir)
	}
	var emptyErr error
	if entries, _ := os.ReadDir(t.Root()); len(entries) > 0 {
		display := progress.New(nil)
		defer display.Close()
		emptyErr = run(context.Background(), display, asTreeOwner("find", t.Root(), "-xdev", "-mindepth", "1", "-delete"))
	}
	// Never recursive here, so a mount that was left behind is not entered.
	if err := os.Remove(t.Root()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return errors.Join(emptyErr, err)
	}
	return os.RemoveAll(t.Dir)
}
