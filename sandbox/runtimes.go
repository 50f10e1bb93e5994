package sandbox

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/cellblock/cellblock/internal/durable"
)

const (
	guestBinary = "cellblock-guest"
	helperDir   = "gvisor-bin"
	prewarmer   = helperDir + "/gvisor-sentry-prewarmer"
)

// gvisorBinaries leaves out runsc-fd-parking: a process for each sandbox that
// only speeds the teardown of network devices and KVM.
var gvisorBinaries = []string{"runsc", helperDir + "/gvisor_sentry", helperDir + "/gvisor-proc-umounter", prewarmer}

// sizingScript stands in for the prewarmer, which runsc executes with the
// Sentry's arguments. runsc tells the Sentry its memory size only when it
// manages the cgroup itself, so the script adds the sizes, which it reads from
// the last argument: the container id.
const sizingScript = `#!/bin/sh
for id; do :; done
sizes=${id#*-}
for argument; do
	shift
	[ "$argument" = "$id" ] && set -- "$@" "--cpu-num=${sizes%-*}" "--total-memory=${sizes#*-}"
	set -- "$@" "$argument"
done
PATH=${0%/*}
exec runsc-sandbox "$@"
`

// runtimeFiles maps a runtime's paths to their contents.
type runtimeFiles map[string]func() (io.ReadCloser, error)

func (r runtimeFiles) add(path string, from fs.FS, source string) {
	r[path] = func() (io.ReadCloser, error) { return from.Open(source) }
}

func (h *Host) installRuntimes(libexec string, kernelFiles fs.FS) (err error) {
	gvisor, guest := runtimeFiles{}, runtimeFiles{}
	for _, binary := range gvisorBinaries {
		gvisor.add(binary, os.DirFS(libexec), binary)
	}
	gvisor[helperDir+"/runsc-sandbox"] = gvisor[prewarmer]
	gvisor[prewarmer] = func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(sizingScript)), nil }

	guest.add(guestBinary, os.DirFS(libexec), guestBinary)
	if kernelFiles != nil {
		err = fs.WalkDir(kernelFiles, ".", func(path string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				guest.add("python/"+path, kernelFiles, path)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	if h.gvisor, err = h.installRuntime("gvisor", gvisor); err != nil {
		return err
	}
	h.guest, err = h.installRuntime("guest", guest)
	return err
}

// installRuntime copies files into a folder named after their content. They
// aren't linked, because an upgrade may overwrite the originals in place.
func (h *Host) installRuntime(kind string, files runtimeFiles) (string, error) {
	digest := sha256.New()
	for _, path := range slices.Sorted(maps.Keys(files)) {
		size, err := files.copy(digest, path)
		if err != nil {
			return "", err
		}
		_, _ = fmt.Fprintf(digest, "\x00%s\x00%d\x00", path, size)
	}
	name := fmt.Sprintf("%s-%x", kind, digest.Sum(nil)[:8])
	if _, err := os.Stat(h.runtimeDir(name)); err == nil {
		return name, nil
	}
	return name, h.addRuntime(name, func(draft string) (err error) {
		for path := range files {
			err = errors.Join(err, files.write(draft, path))
		}
		return err
	})
}

// addRuntime makes a runtime's folder whole, or not at all.
func (h *Host) addRuntime(name string, fill func(draft string) error) error {
	draft, err := os.MkdirTemp(h.runtimeDir(""), ".draft-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(draft) }()
	if err := fill(draft); err != nil {
		return err
	}
	// Other users (nobody, the kernel's) run these, whatever the umask is.
	err = filepath.WalkDir(draft, func(path string, _ fs.DirEntry, err error) error {
		return errors.Join(err, os.Chmod(path, 0o755), durable.Sync(path))
	})
	if err != nil {
		return err
	}
	if err := os.Rename(draft, h.runtimeDir(name)); err != nil {
		return err
	}
	return durable.Sync(h.runtimeDir(""))
}

func (r runtimeFiles) copy(to io.Writer, path string) (int64, error) {
	from, err := r[path]()
	if err != nil {
		return 0, err
	}
	defer func() { _ = from.Close() }()
	return io.Copy(to, from)
}

func (r runtimeFiles) write(dir, path string) error {
	target := filepath.Join(dir, path)
	if err := os.MkdirAll(filepath.Dir(target), 0o700); err != nil {
		return err
	}
	// A child forked now would hold the file open for writing: ETXTBSY at exec.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	f, err := os.Create(target)
	if err != nil {
		return err
	}
	_, err = r.copy(f, path)
	return errors.Join(err, f.Close())
}

// KeepRuntimes removes the copies of gVisor and the guest that are not
// current, and that neither these specs nor a sandbox use.
func (h *Host) KeepRuntimes(specs []Spec) error {
	h.runtimesInUse.Lock()
	defer h.runtimesInUse.Unlock()
	keep := map[string]bool{h.gvisor: true, h.guest: true}
	for _, s := range specs {
		keep[s.GVisor], keep[s.Guest] = true, true
	}
	ids, err := h.List()
	if err != nil {
		return err
	}
	for _, id := range ids {
		r, err := readRecord(h.sandboxDir(id))
		if err != nil && !errors.Is(err, errNoRecord) {
			return fmt.Errorf("sandbox %s: %w", id, err)
		}
		keep[r.Spec.GVisor], keep[r.Spec.Guest] = true, true
	}
	entries, err := os.ReadDir(h.runtimeDir(""))
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if keep[entry.Name()] {
			continue
		}
		// Renamed first, so that a half-removed runtime is never taken for a whole one.
		doomed := h.runtimeDir(entry.Name())
		if !strings.HasPrefix(entry.Name(), ".") {
			doomed = h.runtimeDir(".old-" + entry.Name())
			if err := errors.Join(os.RemoveAll(doomed), os.Rename(h.runtimeDir(entry.Name()), doomed)); err != nil {
				return err
			}
		}
		if err := os.RemoveAll(doomed); err != nil {
			return err
		}
	}
	return nil
}
