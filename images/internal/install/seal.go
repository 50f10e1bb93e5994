package install

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"path"
	"strings"

	"github.com/cellblock/cellblock/images/rootfs"
)

// The account that sessions run as.
const (
	UserID   = 1000
	UserName = "user"
	Home     = "/home/user"
)

const (
	userBin = Home + "/.local/bin"
	// maxPythons are looked at, since each costs a search for its packages.
	maxPythons = 32
)

// SessionEnv adapts a base's environment to the account that kernels run as.
func SessionEnv(base map[string]string) map[string]string {
	env := map[string]string{"LANG": "C.UTF-8", "SHELL": "/bin/bash"}
	maps.Copy(env, base)
	env["HOME"], env["USER"], env["LOGNAME"] = Home, UserName, UserName
	env["PATH"] = prependPath(cmp.Or(base["PATH"], "/usr/local/bin:/usr/bin:/bin"), userBin)
	return env
}

// addAccount makes "user" the name of uid 1000. A base's own name for it, such as jovyan, stays
// valid on a later line.
func (w *Installer) addAccount() error {
	err := errors.Join(
		w.addFirst("etc/passwd", "user:x:1000:1000::"+Home+":/bin/bash\n"),
		w.addFirst("etc/group", "user:x:1000:\n"))
	for _, dir := range []string{Home, "workspace"} {
		err = errors.Join(err, w.Tree.Mkdir(dir, rootfs.Attributes{Mode: 0o755, UID: UserID, GID: UserID}))
	}
	return err
}

// addFirst puts an account's line before any other with its name or id.
func (w *Installer) addFirst(file, entry string) error {
	table, err := readFile(w.Tree, file)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	var text strings.Builder
	for line := range strings.Lines(string(table)) {
		fields := strings.Split(line, ":")
		if fields[0] == UserName {
			continue
		}
		if len(fields) > 2 && fields[2] == "1000" {
			text.WriteString(entry)
			entry = ""
		}
		text.WriteString(strings.TrimSuffix(line, "\n") + "\n")
	}
	return w.Tree.WriteFile(file, []byte(text.String()+entry), plainFile)
}

// Seal removes what was lent to the build, and gives the tree what every sandbox expects.
func (w *Installer) Seal() error {
	t := w.Tree
	for _, name := range []string{".cellblock", "dev", "proc", "sys", lentSources, lentSettings} {
		t.Remove(name)
	}
	if !strings.HasPrefix(w.Env["CONDA_PREFIX"], "/tmp/") {
		t.Remove("tmp")
	}
	t.RemoveFiles("var/log")

	folders := []string{".cellblock/guest", ".cellblock/link", "dev", "proc", "sys", userBin}
	for _, library := range w.pythonLibraries() {
		// The marker would make `%pip install` refuse, and Python looks for the user's folder only at start-up.
		t.Remove(library + "/EXTERNALLY-MANAGED")
		folders = append(folders, path.Join(Home, ".local/lib", path.Base(library), "site-packages"))
	}
	err := errors.Join(w.addAccount(), t.Mkdir("tmp", rootfs.Attributes{Mode: 0o1777}))
	for _, folder := range folders {
		err = errors.Join(err, t.Mkdir(folder, rootfs.Attributes{Mode: 0o755}))
	}
	for name, content := range map[string]string{
		"etc/resolv.conf": "",
		"etc/hostname":    "cellblock\n",
		"etc/hosts":       "127.0.0.1\tlocalhost cellblock\n::1\tlocalhost ip6-localhost ip6-loopback\n",
		// A login shell resets PATH.
		"etc/profile.d/cellblock.sh": "PATH=" + quote(w.Env["PATH"]) + "\nexport LANG=\"${LANG:-C.UTF-8}\"\n",
	} {
		err = errors.Join(err, t.WriteFile(name, []byte(content), plainFile))
	}
	t.Own(Home, UserID)
	t.Own("workspace", UserID)
	return err
}

// Prefixes are the folders under which software is installed, the preferred first.
func (w *Installer) Prefixes() []string {
	return []string{strings.Trim(cmp.Or(w.Env["CONDA_PREFIX"], DefaultCondaPrefix), "/"), "usr/local", "usr"}
}

// pythonLibraries finds the folders named lib/python3.N.
func (w *Installer) pythonLibraries() []string {
	var libraries []string
	for _, prefix := range w.Prefixes() {
		entries, _ := fs.ReadDir(w.Tree, prefix+"/lib") // most images lack some prefix
		for _, entry := range entries {
			if entry.IsDir() && strings.HasPrefix(entry.Name(), "python3.") && len(libraries) < maxPythons {
				libraries = append(libraries, prefix+"/lib/"+entry.Name())
			}
		}
	}
	return libraries
}
