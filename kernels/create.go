package kernels

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"path"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/session"
)

// WorkDir is a session's working directory, unless it asks for another.
const WorkDir = "/workspace"

const (
	maxEnvBytes    = 64 << 10
	maxLabelBytes  = 8 << 10
	minMemoryBytes = 256 << 20
	minDiskBytes   = 16 << 20
	minProcesses   = 32
	minCPUs        = 0.1
)

// Options describe a new session. Zero values mean the default.
type Options struct {
	Tenant string
	// Name is an image or a publication.
	Name string
	Env  map[string]string
	// Dir is the working directory, absolute or beneath WorkDir. It is made if missing.
	Dir       string
	Labels    map[string]string
	Limits    session.Limits
	Lifetime  time.Duration
	KeepAwake bool
	Notebooks []session.Notebook
}

// Create starts a session and returns once its kernel answers.
func (m *Manager) Create(ctx context.Context, o Options) (*Kernel, error) {
	if err := errors.Join(checkEnv(o.Env), checkLabels(o.Labels), checkDir(o.Dir)); err != nil {
		return nil, err
	}
	record := m.newRecord(o.Tenant)
	record.Env, record.Labels, record.KeepAwake, record.Notebooks = o.Env, o.Labels, o.KeepAwake, o.Notebooks
	if o.Dir != "" && !path.IsAbs(o.Dir) {
		o.Dir = path.Join(WorkDir, o.Dir)
	}
	if o.Dir != WorkDir {
		record.Dir = o.Dir
	}
	if o.Lifetime > 0 {
		record.Expires = record.Created.Add(o.Lifetime)
	}
	if published, release, found := m.holdPublication(o.Tenant, o.Name); found {
		defer release()
		return m.createFromPublication(ctx, record, published, o.Limits)
	}
	image, err := m.findImage(o.Tenant, o.Name)
	if err != nil {
		return nil, err
	}
	record.KernelName, record.Image = image.Name, image.ID
	if record.Limits, err = narrowLimits(m.cfg.Limits, o.Limits); err != nil {
		return nil, err
	}
	return m.start(ctx, record, image, func(ctx context.Context) (*machine, error) {
		return m.bootFresh(ctx, image, record)
	})
}

func (m *Manager) newRecord(tenant string) session.Record {
	now := time.Now().UTC()
	return session.Record{ID: uuid.NewString(), Tenant: tenant, Node: m.cfg.Node, Created: now, LastActivity: now}
}

// start registers a session and waits for its first boot. On failure, or if the
// caller gives up, nothing is left.
func (m *Manager) start(ctx context.Context, record session.Record, image images.Image, boot bootFunc) (*Kernel, error) {
	k := newKernel(m, record, image)
	if err := m.register(k); err != nil {
		return nil, err
	}
	if err := k.await(ctx, func(done func(error)) { k.firstBoot(boot, done) }); err != nil {
		_ = k.Delete() // the first failure is the one to report
		return nil, err
	}
	m.flush()
	k.listed.Store(true)
	return k, nil
}

func checkEnv(env map[string]string) error {
	size := 0
	for name, value := range env {
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.ContainsRune(value, 0) {
			return refuse(ErrInvalid, "the environment variable %.80q has an empty name, '=' in its name, or a NUL", name)
		}
		size += len(name) + len(value) + 2
	}
	if size > maxEnvBytes {
		return refuse(ErrInvalid, "the environment has %d bytes; the limit is %d", size, maxEnvBytes)
	}
	return nil
}

func checkLabels(labels map[string]string) error {
	size := 0
	for name, value := range labels {
		if name == "" {
			return refuse(ErrInvalid, "a label has an empty name")
		}
		size += len(name) + len(value) + 2
	}
	if size > maxLabelBytes {
		return refuse(ErrInvalid, "the labels have %d bytes; the limit is %d", size, maxLabelBytes)
	}
	return nil
}

func checkDir(dir string) error {
	if len(dir) > 1024 || strings.ContainsRune(dir, 0) {
		return refuse(ErrInvalid, "the working directory is over 1024 bytes long or holds a NUL")
	}
	return nil
}

// narrowLimits lets a session ask for less than the gateway's limits, never more.
func narrowLimits(most, asked session.Limits) (session.Limits, error) {
	return session.Limits{
			CPUs:        cmp.Or(asked.CPUs, most.CPUs),
			MemoryBytes: cmp.Or(asked.MemoryBytes, most.MemoryBytes),
			DiskBytes:   cmp.Or(asked.DiskBytes, most.DiskBytes),
			Processes:   cmp.Or(asked.Processes, most.Processes),
		}, errors.Join(
			checkRange("CPUs", asked.CPUs, minCPUs, most.CPUs),
			checkRange("bytes of memory", asked.MemoryBytes, minMemoryBytes, most.MemoryBytes),
			checkRange("bytes of disk", asked.DiskBytes, minDiskBytes, most.DiskBytes),
			checkRange("processes", asked.Processes, minProcesses, most.Processes),
		)
}

func checkRange[T cmp.Ordered](unit string, asked, least, most T) error {
	var unset T
	if asked != unset && (asked < least || asked > most) {
		return refuse(ErrInvalid, "a session can have from %v to %v %s, not %v", least, most, unit, asked)
	}
	return nil
}

func mergeMaps(layers ...map[string]string) map[string]string {
	merged := map[string]string{}
	for _, layer := range layers {
		maps.Copy(merged, layer)
	}
	return merged
}
