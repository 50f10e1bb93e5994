package kernels

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"

	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/internal/policy"
	"github.com/cellblock/cellblock/sandbox/egress"
	"github.com/cellblock/cellblock/session"
)

// A Profile is a named policy: the most that a session may have.
type Profile struct {
	policy.Limits
	policy.Isolation
	policy.Network
	// Root lets callers act as root in a session, and make sessions whose code may. See AllowsRoot.
	Root bool `toml:"root"`
	// RequireLimits refuses sessions where the machine can't enforce every limit.
	RequireLimits bool                `toml:"require_limits"`
	Credentials   []egress.Credential `toml:"credentials"`
	// PublicPorts lets ports be opened to anyone who knows their address.
	PublicPorts bool `toml:"public_ports"`
	// DataSets are the names of those that a session may mount.
	DataSets []string `toml:"data_sets"`
	// Registries are those that a tenant's builds may pull from, and BuildSeconds, unless 0, how long one may take.
	Registries   []string       `toml:"registries"`
	BuildSeconds policy.Seconds `toml:"build_time"`
	// UndoSteps is how many undo steps a session keeps, and UndoBytes, unless 0, how much disk those may take.
	UndoSteps int         `toml:"undo_steps"`
	UndoBytes policy.Size `toml:"undo_size"`
}

// maxUndoSteps keeps a record small, since each change stores all of it.
const maxUndoSteps = 100

// ShippedProfiles are the profiles that exist without a config file.
func ShippedProfiles() map[string]Profile {
	return map[string]Profile{
		"default": {Root: true, PublicPorts: true, UndoSteps: 20, UndoBytes: 8 << 30, BuildSeconds: 60 * 60, Limits: policy.Limits{
			CPUs: float64(min(runtime.NumCPU(), 4)), MemoryBytes: 4 << 30, DiskBytes: 10 << 30, Processes: 512, OpenFiles: 8192,
			Connections: 128, ConnectionsPerSecond: 100, CodeBytes: 16 << 20, HistoryBytes: 4 << 30,
		}},
		"strict": {UndoBytes: 1 << 30, BuildSeconds: 10 * 60, RequireLimits: true, Isolation: policy.Isolation{Hardened: true}, Limits: policy.Limits{
			CPUs: 0.5, MemoryBytes: 512 << 20, DiskBytes: 1 << 30, DiskBytesPerSecond: 50 << 20, FileBytes: 50 << 20, Processes: 32, OpenFiles: 128,
			Connections: 8, ConnectionsPerSecond: 5, ExecutionSeconds: 30, CPUSeconds: 10 * 60, IdleSeconds: 10 * 60, LifetimeSeconds: 30 * 60,
			CodeBytes: 256 << 10, OutputBytes: 1 << 20, OutputBytesPerSecond: 1 << 20, HistoryBytes: 32 << 20,
		}},
	}
}

// Check says what is wrong with a profile.
func (p Profile) Check() error {
	_, err := p.Compile()
	err = errors.Join(err, p.Limits.Check(), egress.Limits{Connections: int(p.Connections), PerSecond: p.ConnectionsPerSecond}.Check())
	if p.Platform != "" && p.Platform != "systrap" && p.Platform != "kvm" {
		err = errors.Join(err, fmt.Errorf("platform must be systrap or kvm, not %q", p.Platform))
	}
	if p.UndoSteps < 0 || p.UndoSteps > maxUndoSteps {
		err = errors.Join(err, fmt.Errorf("undo_steps must be from 0 to %d, not %d", maxUndoSteps, p.UndoSteps))
	}
	if _, badRegistry := images.RegistryHosts(p.Registries); badRegistry != nil {
		err = errors.Join(err, badRegistry)
	}
	for _, credential := range p.Credentials {
		err = errors.Join(err, credential.Validate())
	}
	return err
}

// Profiles lists the names that a tenant may use, its default first.
func (m *Manager) Profiles(tenant string) []string {
	if names := m.quota(tenant).Profiles; len(names) > 0 {
		return names
	}
	others := slices.DeleteFunc(slices.Sorted(maps.Keys(m.cfg.Profiles)), func(name string) bool { return name == m.cfg.DefaultProfile })
	return append([]string{m.cfg.DefaultProfile}, others...)
}

// Profile finds one of Profiles; an empty name is the tenant's default.
func (m *Manager) Profile(tenant, name string) (string, Profile, error) {
	names := m.Profiles(tenant)
	name = cmp.Or(name, names[0])
	profile, exists := m.cfg.Profiles[name]
	if !exists || !slices.Contains(names, name) {
		return "", profile, Refuse(ErrInvalid, "there is no profile named %.80q; there is %s", name, strings.Join(names, ", "))
	}
	return name, profile, nil
}

// Limits are the resources of a session in the gateway's default profile.
func (m *Manager) Limits() session.Limits { return m.cfg.Profiles[m.cfg.DefaultProfile].Limits }

func (m *Manager) recordOfProfile(record session.Record, name string) session.Record {
	profile := m.cfg.Profiles[name]
	record.Profile, record.Limits, record.Isolation, record.Network = name, profile.Limits, profile.Isolation, profile.Network
	record.Asked = &session.Limits{}
	if record.Isolation.Platform == "systrap" {
		record.Isolation.Platform = ""
	}
	return record
}

// narrow applies what a request asks for to a record's policy.
func narrow(record *session.Record, limits session.Limits, network *policy.Network) error {
	narrowed, err := record.Limits.Narrow(limits)
	if network != nil {
		err = errors.Join(err, network.Within(record.Network))
	}
	if err != nil {
		return Refuse(ErrInvalid, "a session's policy can only be narrowed: %v", err)
	}
	record.Asked = new(askedBy(*record).Override(limits))
	if record.Limits = narrowed; network != nil {
		record.Network = *network
	}
	return nil
}

// narrowRunning is narrow for a sandbox that exists, or is restored.
func narrowRunning(record *session.Record, limits session.Limits, network *policy.Network) error {
	if record.Limits.Override(limits).Fixed() != record.Limits.Fixed() {
		return Refuse(ErrInvalid, "the limits on CPUs, memory, disk, files, processes and connections are fixed when a sandbox first starts")
	}
	return narrow(record, limits, network)
}

// holdToProfile fits a copy of an older session to its profile as it is now.
func (m *Manager) holdToProfile(record *session.Record) error {
	if _, _, err := m.Profile(record.Tenant, record.Profile); err != nil {
		return err
	}
	now := m.recordOfProfile(*record, record.Profile)
	limits := record.Limits.AtMost(now.Limits)
	if limits.Fixed() != record.Limits.Fixed() || record.Isolation != now.Isolation {
		return Refuse(ErrConflict, "the profile %q has changed since this snapshot's sandbox was built, and no longer allows it", record.Profile)
	}
	record.Limits = limits
	capExpiry(record)
	return nil
}

// checkEnforceable refuses a session whose profile demands more than the machine can do.
func (m *Manager) checkEnforceable(record session.Record) error {
	if !m.cfg.Profiles[record.Profile].RequireLimits {
		return nil
	}
	if err := m.cfg.Machines.CheckLimits(machineSpec(images.Image{}, record)); err != nil {
		return Refuse(ErrConflict, "the profile %q requires every limit to be enforced, and %v", record.Profile, err)
	}
	return nil
}
