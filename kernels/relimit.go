package kernels

import (
	"slices"

	"github.com/cellblock/cellblock/sandbox/egress"
	"github.com/cellblock/cellblock/session"
)

// askedBy gives the limits that a session chose. The first release did not record them, so
// there each one that is not the shipped profile's counts, but a notebook could not choose
// those that shape its sandbox.
func askedBy(record session.Record) session.Limits {
	if record.Asked != nil {
		return *record.Asked
	}
	asked := record.Limits.Without(ShippedProfiles()[record.Profile].Limits)
	if slices.ContainsFunc(record.Notebooks, func(n session.Notebook) bool { return !n.Borrowed }) {
		return asked.Without(asked.Fixed())
	}
	return asked
}

// presentLimits are those that a restart gives: the profile's as it is now, or less if asked.
func (m *Manager) presentLimits(record session.Record) session.Limits {
	profile, exists := m.cfg.Profiles[record.Profile]
	if !exists {
		return record.Limits
	}
	limits := profile.AtMost(askedBy(record))
	limits.LifetimeSeconds = record.Limits.LifetimeSeconds // a restart neither ends a session nor prolongs it
	return limits
}

func (k *Kernel) takeLimits(limits session.Limits) {
	if limits != k.record.Limits {
		k.record.Asked, k.record.Limits = new(askedBy(k.record)), limits
		k.spawn(func() { // the proxy may hold its lock while it tells the session of a refusal
			k.network.SetLimits(egress.Limits{Connections: int(limits.Connections), PerSecond: limits.ConnectionsPerSecond})
		})
	}
}
