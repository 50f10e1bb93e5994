package kernels

import (
	"time"

	"github.com/cellblock/cellblock/session"
)

// setLifetime counts from now, within the limit, which counts from the start.
// Zero asks for as long as is allowed.
func setLifetime(record *session.Record, lifetime time.Duration) error {
	now, latest := time.Now().UTC(), time.Time{}
	if most := record.Limits.LifetimeSeconds; most > 0 {
		latest = record.StartOfLife().Add(most.Duration())
	}
	switch wanted := now.Add(lifetime); {
	case lifetime == 0:
		record.Expires = latest
	case latest.IsZero() || wanted.Before(latest):
		record.Expires = wanted
	case wanted.Sub(latest) < time.Second:
		record.Expires = latest
	default:
		return Refuse(ErrInvalid, "the session's limit on lifetime is %v from its start", record.Limits.LifetimeSeconds)
	}
	return nil
}

// capExpiry follows a narrowed limit on lifetime.
func capExpiry(record *session.Record) {
	most := record.Limits.LifetimeSeconds.Duration()
	if latest := record.StartOfLife().Add(most); most > 0 && (record.Expires.IsZero() || record.Expires.After(latest)) {
		record.Expires = latest
	}
}

func isPastLimit(record *session.Record, now time.Time) bool {
	most := record.Limits.LifetimeSeconds.Duration()
	return most > 0 && now.After(record.StartOfLife().Add(most))
}
