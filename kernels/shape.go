package kernels

import (
	"path"
	"slices"
	"strings"

	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/sandbox"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/session"
)

// dataSetsDir holds a session's data sets, each under its name.
const dataSetsDir = "/data"

// A shape is all that a restore must have in common with its snapshot.
type shape struct {
	Image   string          `json:"image"`
	Limits  sandbox.Limits  `json:"limits"`
	Options sandbox.Options `json:"options"`
	Rlimits link.Rlimits    `json:"rlimits"`
}

func shapeOf(record session.Record) shape {
	l, isolation := record.Limits, record.Isolation
	var slots []string
	for _, name := range record.DataSets {
		slots = append(slots, path.Join(dataSetsDir, name))
	}
	if record.Workspace != "" {
		slots = append(slots, WorkDir)
	}
	slices.Sort(slots)
	return shape{
		Image: record.Image,
		Limits: sandbox.Limits{
			CPUs: l.CPUs, MemoryBytes: int64(l.MemoryBytes), DiskBytes: int64(l.DiskBytes), DiskBytesPerSecond: int64(l.DiskBytesPerSecond),
		},
		Options: sandbox.Options{
			Hardened: isolation.Hardened, Platform: isolation.Platform, GPU: isolation.GPU, Trace: isolation.Trace, Mounts: strings.Join(slots, ":"),
		},
		Rlimits: link.Rlimits{Processes: uint64(l.Processes), OpenFiles: uint64(l.OpenFiles), FileBytes: uint64(l.FileBytes)},
	}
}

func (m *Manager) sandboxSpec(rootFS string, s shape) sandbox.Spec {
	spec := m.cfg.Host.NewSpec(rootFS, s.Limits)
	spec.Options = s.Options
	return spec
}

// threadVariables size the thread pools of BLAS, OpenMP and the like, and
// os.cpu_count. They would otherwise see at least two CPUs.
var threadVariables = []string{
	"OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMEXPR_MAX_THREADS", "POLARS_MAX_THREADS", "LOKY_MAX_CPU_COUNT", "PYTHON_CPU_COUNT",
}

func (s shape) kernelSpec(image images.Image) link.KernelSpec {
	threads := map[string]string{}
	if s.Limits.CPUs <= 1 {
		for _, name := range threadVariables {
			threads[name] = "1"
		}
	}
	return link.KernelSpec{Argv: image.Command(), Env: mergeMaps(threads, image.Env, image.Kernel.Env), Limits: s.Rlimits, TCP: !image.Extension}
}

func kernelSpec(image images.Image, record session.Record) link.KernelSpec {
	spec := shapeOf(record).kernelSpec(image)
	spec.Env, spec.Dir = mergeMaps(spec.Env, record.Env), record.Dir
	return spec
}

// folders finds the host folders that a session names. Clients never give a path.
func (m *Manager) folders(record session.Record) ([]sandbox.Folder, error) {
	var folders []sandbox.Folder
	for _, name := range record.DataSets {
		offered := m.cfg.Profiles[record.Profile].DataSets
		if !slices.Contains(offered, name) {
			return nil, Refuse(ErrInvalid, "the profile %q offers no data set named %.80q; it offers %q", record.Profile, name, offered)
		}
		folders = append(folders, sandbox.Folder{Source: m.cfg.DataSets[name], Destination: path.Join(dataSetsDir, name)})
	}
	if record.Workspace == "" {
		return folders, nil
	}
	if m.cfg.Workspaces == nil {
		return nil, Refuse(ErrInvalid, "this gateway has no named workspaces")
	}
	source, err := m.cfg.Workspaces.Path(record.Tenant, record.Workspace)
	if err != nil {
		return nil, Refuse(ErrInvalid, "%v", err)
	}
	return append(folders, sandbox.Folder{Source: source, Destination: WorkDir}), nil
}
