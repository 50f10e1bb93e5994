package machine

import (
	"maps"

	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/internal/policy"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/session"
)

// A Spec is what a session wants of a machine.
type Spec struct {
	Image     images.Image
	Limits    session.Limits
	Isolation policy.Isolation
	// Mounts are where host folders show inside, sorted.
	Mounts []string
	Env    map[string]string
	Dir    string
	// Startup lets Fresh give a machine whose image's start command is up already.
	Startup Startup
}

// A Startup is all that a start command depends on, beyond the rest of a Spec.
type Startup struct {
	IsDue      bool   `json:"is_due,omitempty"`
	Tenant     string `json:"tenant,omitempty"`
	AsRoot     bool   `json:"as_root,omitempty"`
	HasNetwork bool   `json:"has_network,omitempty"`
}

// A Folder is a host folder, and the one of a spec's Mounts that shows it.
type Folder struct{ Source, Destination string }

// A Setup is what a machine keeps from its start, through every snapshot. To change it, a
// session's files must move to a new machine. Setups are compared with ==.
type Setup struct {
	Limits Limits
	// Runtime names the version of the software that runs the machine.
	Runtime string
	// Rest stands for all else, in the provider's own terms.
	Rest any
}

// Limits are those of a session's that are set from outside its machine.
type Limits struct {
	CPUs                                       float64
	MemoryBytes, DiskBytes, DiskBytesPerSecond int64
}

// LimitsOf picks them out.
func LimitsOf(l session.Limits) Limits {
	return Limits{l.CPUs, int64(l.MemoryBytes), int64(l.DiskBytes), int64(l.DiskBytesPerSecond)}
}

// Over gives a session's limits with these in place of its own.
func (l Limits) Over(all session.Limits) session.Limits {
	all.CPUs, all.MemoryBytes = l.CPUs, policy.Size(l.MemoryBytes)
	all.DiskBytes, all.DiskBytesPerSecond = policy.Size(l.DiskBytes), policy.Size(l.DiskBytesPerSecond)
	return all
}

// threadVariables size the thread pools of BLAS, OpenMP and the like, and
// os.cpu_count. They would otherwise see at least two CPUs.
var threadVariables = []string{
	"OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMEXPR_MAX_THREADS", "POLARS_MAX_THREADS", "LOKY_MAX_CPU_COUNT", "PYTHON_CPU_COUNT",
}

// Kernel says how the guest starts the spec's kernel, and its commands. Without a kernel, Argv is empty.
func (s Spec) Kernel() link.KernelSpec {
	env := map[string]string{}
	if s.Limits.CPUs <= 1 {
		for _, name := range threadVariables {
			env[name] = "1"
		}
	}
	maps.Copy(env, s.Image.Env)
	maps.Copy(env, s.Image.Kernel.Env)
	maps.Copy(env, s.Env)
	return link.KernelSpec{Argv: s.Image.Command(), Env: env, Dir: s.Dir, Limits: s.Rlimits(), TCP: !s.Image.Extension}
}

// StartCommand says how the guest runs the image's start command and readiness check.
func (s Spec) StartCommand() link.KernelSpec {
	spec := s.Kernel()
	spec.Dir, spec.AsRoot = s.Image.WorkDir, s.Startup.AsRoot
	return spec
}

// Rlimits are the limits that the guest sets.
func (s Spec) Rlimits() link.Rlimits {
	return link.Rlimits{Processes: uint64(s.Limits.Processes), OpenFiles: uint64(s.Limits.OpenFiles), FileBytes: uint64(s.Limits.FileBytes)}
}
