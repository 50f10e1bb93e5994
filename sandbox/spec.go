package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	specs "github.com/opencontainers/runtime-spec/specs-go"
)

// specVersion names the way in which a Spec becomes an OCI spec and runsc
// flags. A restore must match its checkpoint in both, so a change to ociSpec
// or runscFlags needs a new version, and must leave the older ones as they are.
const specVersion = 2

// firstWithRoot is the version whose Sentry and guest keep the sandbox's root apart from them.
const firstWithRoot = 2

const (
	minCPUs        = 0.01
	maxCPUs        = 4096
	minMemoryBytes = 64 << 20
	minDiskBytes   = 1 << 20
	minDiskRate    = 64 << 10
)

const (
	ownDir         = "/.cellblock"
	guestInSandbox = ownDir + "/guest/" + guestBinary
	linkInSandbox  = ownDir + "/link"
)

// Limits is what one sandbox may use.
type Limits struct {
	CPUs        float64 `json:"cpus"`
	MemoryBytes int64   `json:"memory_bytes"`
	DiskBytes   int64   `json:"disk_bytes"`
	// DiskBytesPerSecond limits reads, and writes, of the data dir's disk; 0 is no limit.
	DiskBytesPerSecond int64 `json:"disk_bytes_per_second,omitempty"`
}

// Validate says which limit no sandbox could run with.
func (l Limits) Validate() error {
	switch {
	case !(l.CPUs >= minCPUs && l.CPUs <= maxCPUs):
		return fmt.Errorf("the CPU limit is %v; it must be from %v to %v", l.CPUs, minCPUs, maxCPUs)
	case l.MemoryBytes < minMemoryBytes:
		return fmt.Errorf("the memory limit is %d bytes; it must be at least %d MiB", l.MemoryBytes, minMemoryBytes>>20)
	case l.DiskBytes < minDiskBytes:
		return fmt.Errorf("the disk limit is %d bytes; it must be at least %d MiB", l.DiskBytes, minDiskBytes>>20)
	case l.DiskBytesPerSecond != 0 && l.DiskBytesPerSecond < minDiskRate:
		return fmt.Errorf("the disk rate limit is %d bytes a second; it must be 0, or at least %d KiB", l.DiskBytesPerSecond, minDiskRate>>10)
	}
	return nil
}

// Spec is all that is needed to start a sandbox, or to restore its snapshot
// after an upgrade. A restore may change Limits.CPUs, Limits.DiskBytesPerSecond,
// and RootFS to another copy of the same file; the rest must be as at the checkpoint.
type Spec struct {
	Version int     `json:"version"`
	RootFS  string  `json:"rootfs"` // the EROFS file; relative to the data dir when inside it
	Limits  Limits  `json:"limits"`
	GVisor  string  `json:"gvisor"` // folders under runtimes/
	Guest   string  `json:"guest"`
	Options Options `json:"options,omitzero"`
	// SharesLocks says that file locks reach the host. Under the first release's Sentry they don't.
	SharesLocks bool `json:"shares_locks,omitempty"`
	// HasLayers says that the Sentry can Fold.
	HasLayers bool `json:"has_layers,omitempty"`
}

// NewSpec describes a sandbox with the current gVisor and guest.
func (h *Host) NewSpec(rootFS string, l Limits) Spec {
	if absolute, err := filepath.Abs(rootFS); err == nil {
		rootFS = absolute
	}
	if inside, err := filepath.Rel(h.dataDir, rootFS); err == nil && filepath.IsLocal(inside) {
		rootFS = inside
	}
	return Spec{Version: specVersion, RootFS: rootFS, Limits: l, GVisor: h.gvisor, Guest: h.guest, SharesLocks: true, HasLayers: true}
}

// RootFS gives the absolute path of a spec's image.
func (h *Host) RootFS(s Spec) string {
	if filepath.IsAbs(s.RootFS) {
		return s.RootFS
	}
	return filepath.Join(h.dataDir, s.RootFS)
}

func (h *Host) validate(s Spec) error {
	if s.Version < 1 || s.Version > specVersion {
		return fmt.Errorf("the sandbox spec has version %d, and this Cellblock knows up to %d", s.Version, specVersion)
	}
	for _, runtime := range []string{s.GVisor, s.Guest} {
		if !validName.MatchString(runtime) {
			return fmt.Errorf("the sandbox spec has the invalid runtime name %q", runtime)
		}
		if _, err := os.Stat(h.runtimeDir(runtime)); err != nil {
			return fmt.Errorf("the runtime %s is not on this machine: %w", runtime, err)
		}
	}
	return errors.Join(s.Limits.Validate(), s.Options.validate(deviceDir))
}

// runscFlags go before every runsc command.
func runscFlags(s Spec) []string {
	return append(s.Options.flags(),
		"--root="+folderInRunsc,
		"--network=none",
		"--gofer-network-namespace=new", // the default leaves a mount on the host
		"--host-uds=open",
		"--directfs=false", // the Sentry runs as nobody, and can open no host file
		"--oci-seccomp",
		"--ignore-cgroups", // runsc would write to cgroups above the gateway's own
		"--host-settings=ignore",
		// The layer's file is unlinked as soon as it is made.
		"--overlay2=root:dir="+folderInRunsc+",size="+strconv.FormatInt(s.Limits.DiskBytes, 10),
	)
}

// ociSpec holds host paths only in the fields that a restore doesn't compare.
func ociSpec(s Spec, guestDir, linkDir string, folders []Folder, who owner) (_ *specs.Spec, err error) {
	oci := &specs.Spec{
		Version:  "1.2.1",
		Hostname: "cellblock",
		Root:     &specs.Root{Path: emptyRootDir},
		Process:  ociProcess(),
		Mounts: []specs.Mount{
			{Destination: "/proc", Type: "proc", Source: "proc"},
			{Destination: "/dev/shm", Type: "tmpfs", Source: "shm", Options: []string{
				"nosuid", "nodev", "mode=1777", "size=" + strconv.FormatInt(s.Limits.MemoryBytes/2, 10)}},
			// gVisor covers an empty /tmp with memory. This keeps it on the capped disk layer.
			{Destination: "/tmp/.cellblock", Type: "tmpfs", Source: "tmpfs", Options: []string{"ro", "mode=555"}},
			{Destination: "/.cellblock/guest", Type: "bind", Source: guestDir, Options: []string{"bind", "ro", "nosuid"}},
			{Destination: linkInSandbox, Type: "bind", Source: linkDir, Options: []string{"bind", "ro", "nosuid"}},
		},
		Annotations: map[string]string{
			"dev.gvisor.spec.rootfs.type":    "erofs",
			"dev.gvisor.spec.rootfs.source":  imageInRunsc,
			"dev.gvisor.spec.rootfs.overlay": "dir=" + folderInRunsc,
			"dev.gvisor.spec.rootfs.options": "size=" + strconv.FormatInt(s.Limits.DiskBytes, 10),
		},
		Linux: &specs.Linux{Seccomp: seccompFilter(s)},
	}
	if uid := os.Geteuid(); uid != 0 {
		// This maps the gofer alone. Inside, the Sentry has every uid whatever the map says.
		oci.Linux.Namespaces = []specs.LinuxNamespace{{Type: specs.UserNamespace}}
		oci.Linux.UIDMappings = []specs.LinuxIDMapping{{HostID: uint32(uid), Size: 1}}
		oci.Linux.GIDMappings = []specs.LinuxIDMapping{{HostID: uint32(os.Getegid()), Size: 1}}
	}
	if s.Options.Hardened || len(folders) > 0 {
		// The guest's confine role drops these two before anything else runs.
		oci.Process = ociProcess("CAP_SYS_ADMIN", "CAP_SETPCAP")
		oci.Process.Args = append(oci.Process.Args, "confine")
	}
	if s.Options.Hardened {
		harden(oci)
	}
	if s.Version >= firstWithRoot {
		closeOffLink(oci)
		// Root can't rename a mount point, and so can't put another program in the guest's place.
		oci.Mounts = slices.Insert(oci.Mounts, 1, specs.Mount{
			Destination: ownDir, Type: "tmpfs", Source: "tmpfs", Options: []string{"nosuid", "mode=755", "uid=0", "gid=0"}})
	} else if len(folders) > 0 {
		closeOffLink(oci)
		oci.Process.Args = append(oci.Process.Args, "link", privateDir+"/link", linkInSandbox)
	}
	if len(folders) > 0 {
		addFolders(oci, folders, who, s.Version)
	}
	if s.Options.GPU {
		oci.Linux.Devices, err = gpuDevices(deviceDir)
	}
	return oci, err
}

// closeOffLink moves the link's folder into one that only the guest can enter.
func closeOffLink(oci *specs.Spec) {
	link := slices.IndexFunc(oci.Mounts, func(m specs.Mount) bool { return m.Destination == linkInSandbox })
	oci.Mounts[link].Destination = privateDir + "/link"
	oci.Mounts = slices.Insert(oci.Mounts, link, specs.Mount{
		Destination: privateDir, Type: "tmpfs", Source: "tmpfs", Options: []string{"mode=700", "uid=0", "gid=0"}})
}

func ociProcess(more ...string) *specs.Process {
	capabilities := append([]string{"CAP_SETUID", "CAP_SETGID", "CAP_KILL", "CAP_CHOWN", "CAP_DAC_READ_SEARCH"}, more...)
	return &specs.Process{
		Args:            []string{guestInSandbox},
		Env:             []string{"PATH=/usr/local/bin:/usr/bin:/bin", "HOME=/"},
		Cwd:             "/",
		NoNewPrivileges: true,
		Capabilities:    &specs.LinuxCapabilities{Bounding: capabilities, Effective: capabilities, Permitted: capabilities},
		// Without these the guest would inherit the gateway's, which differ between hosts.
		Rlimits: []specs.POSIXRlimit{
			{Type: "RLIMIT_NOFILE", Soft: 1 << 16, Hard: 1 << 16},
			{Type: "RLIMIT_CORE"},
		},
	}
}

// harden keeps /tmp on the private layer, which only a bind mount made inside can do.
func harden(oci *specs.Spec) {
	oci.Process.Args = append(oci.Process.Args, "noexec", "/tmp", "/tmp")
	for i, mount := range oci.Mounts {
		if mount.Destination == "/dev/shm" {
			oci.Mounts[i].Options = append(mount.Options, "noexec")
		}
	}
}
