package sandbox

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

const (
	systrap   = "systrap"
	kvm       = "kvm"
	deviceDir = "/dev"
)

// Options are a sandbox's features. A restore must have those of its checkpoint.
type Options struct {
	// Hardened makes /tmp and /dev/shm noexec, and adds a strict seccomp filter.
	Hardened bool `json:"hardened,omitempty"`
	// Platform is "" or "systrap", or "kvm".
	Platform string `json:"platform,omitempty"`
	GPU      bool   `json:"gpu,omitempty"`
	// Trace feeds OnTrace.
	Trace bool `json:"trace,omitempty"`
	// Mounts is the slots for host folders: their destinations, sorted and
	// joined by ":". "/workspace" is writable, and "/data/NAME" is read-only.
	Mounts string `json:"mounts,omitempty"`
}

// validate looks for the devices too, because runsc is slow and vague without them.
func (o Options) validate(devices string) error {
	switch o.Platform {
	case "", systrap:
	case kvm:
		if err := unix.Access(filepath.Join(devices, "kvm"), unix.R_OK|unix.W_OK); err != nil {
			return fmt.Errorf("the kvm platform needs to read and write %s/kvm: %w; use systrap, or join the group that owns the device", devices, err)
		}
	default:
		return fmt.Errorf("the platform is %q; it must be %s or %s", o.Platform, systrap, kvm)
	}
	if o.GPU {
		if _, err := gpuDevices(devices); err != nil {
			return err
		}
	}
	return validateSlots(o.slots())
}

func (o Options) slots() []string {
	if o.Mounts == "" {
		return nil
	}
	return strings.Split(o.Mounts, ":")
}

func (o Options) flags() []string {
	flags := []string{"--platform=" + cmp.Or(o.Platform, systrap)}
	if o.GPU {
		flags = append(flags, "--nvproxy")
	}
	if o.Mounts != "" {
		// The gofer's id map follows the folder's owner, so it differs from a template's.
		flags = append(flags, "--restore-spec-validation=ignore")
	}
	return flags
}

// gpuDevices lists the NVIDIA driver's devices, with every GPU.
func gpuDevices(dir string) ([]specs.LinuxDevice, error) {
	gpus, _ := filepath.Glob(filepath.Join(dir, "nvidia[0-9]*"))
	if len(gpus) == 0 {
		return nil, fmt.Errorf("GPU access needs an NVIDIA GPU and its driver, and there is no %s/nvidia0", dir)
	}
	var devices []specs.LinuxDevice
	for _, path := range append(gpus, filepath.Join(dir, "nvidiactl"), filepath.Join(dir, "nvidia-uvm")) {
		var stat unix.Stat_t
		if err := unix.Stat(path, &stat); err != nil {
			return nil, fmt.Errorf("GPU access needs %s, which `nvidia-modprobe -u -c 0` makes: %w", path, err)
		}
		devices = append(devices, specs.LinuxDevice{
			Path: "/dev/" + filepath.Base(path), Type: "c", FileMode: new(os.FileMode(0o666)),
			Major: int64(unix.Major(stat.Rdev)), Minor: int64(unix.Minor(stat.Rdev)),
		})
	}
	return devices, nil
}
