// Package images turns an environment's definition into a read-only root file system, keeps
// the results, and carries the Python that runs beside the kernel. It is the server's own,
// not a public API.
package images

import (
	"encoding/json"
	"slices"
)

// launcherPath is where a sandbox sees launch.py of KernelFiles.
const launcherPath = "/.cellblock/guest/python/launch.py"

// Image is an immutable environment, whose sessions start one kernel or none.
type Image struct {
	ID     string `json:"-"` // a hash of all the rest, and of the file system's bytes
	Name   string `json:"name"`
	RootFS string `json:"-"` // the EROFS file, as an absolute path

	Kernel     Kernelspec        `json:"kernel"`
	Env        map[string]string `json:"env,omitempty"`
	Resources  []string          `json:"resources,omitempty"`   // logo file names
	Extension  bool              `json:"extension,omitempty"`   // the kernel is ipykernel, started through launch.py
	Preload    []string          `json:"preload,omitempty"`     // modules to import before the template is taken
	NoTemplate bool              `json:"no_template,omitempty"` // every session starts afresh
	Lock       Lock              `json:"lock,omitempty"`

	// User is who commands run as unless their caller says, "root" or "" for the session's user.
	User string `json:"user,omitempty"`
	// WorkDir is the working directory of a session that names none.
	WorkDir string `json:"workdir,omitempty"`
	// Start is a script that runs in the background of each session from its beginning. Ready is one
	// that is repeated until it succeeds, before a session counts as started.
	Start string `json:"start,omitempty"`
	Ready string `json:"ready,omitempty"`

	// Owner is the tenant that built it, or "" for the operator. So no two tenants' images have one id.
	Owner string `json:"owner,omitempty"`

	// KernelspecName is the kernelspec's folder in the image, if a definition's build chose one.
	KernelspecName string `json:"kernelspec_name,omitempty"`
	// TracksVariables says that the kernel reports its variables in each execute_reply.
	// It is true of every image with Extension.
	TracksVariables bool `json:"tracks_variables,omitempty"`
}

// Lock holds the exact version of each package, by package manager and then by package.
type Lock map[string]map[string]string

// Kernelspec is Jupyter's kernel.json.
type Kernelspec struct {
	Argv          []string          `json:"argv"`
	DisplayName   string            `json:"display_name"`
	Language      string            `json:"language"`
	InterruptMode string            `json:"interrupt_mode,omitempty"`
	Env           map[string]string `json:"env,omitempty"`
	Metadata      json.RawMessage   `json:"metadata,omitempty"`
}

// HasKernel is false for an image that serves only commands, files and ports.
func (i Image) HasKernel() bool { return len(i.Kernel.Argv) > 0 }

// Command returns the argv that starts the kernel, with {connection_file} left in.
func (i Image) Command() []string {
	argv := slices.Clone(i.Kernel.Argv)
	if at := ipykernelOption(argv); i.Extension && at >= 0 {
		return slices.Replace(argv, at, at+2, launcherPath)
	}
	return argv
}

// ipykernelOption returns the index of the -m that runs ipykernel, or -1.
func ipykernelOption(argv []string) int {
	at := slices.Index(argv, "-m")
	if at < 0 || at+1 == len(argv) || (argv[at+1] != "ipykernel_launcher" && argv[at+1] != "ipykernel") {
		return -1
	}
	return at
}
