package kernels

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/cellblock/cellblock/internal/audit"
	"github.com/cellblock/cellblock/internal/policy"
	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/session"
)

func setTraffic(record *session.Record, traffic policy.Traffic) error {
	if err := traffic.CheckWithin(record.Network); err != nil {
		return Refuse(ErrInvalid, "%v", err)
	}
	record.Traffic = traffic
	return nil
}

// SetTraffic replaces the caller's own rules within the session's network. It doesn't wake the session.
func (k *Kernel) SetTraffic(ctx context.Context, traffic policy.Traffic) error {
	if err := k.update(func(record session.Record) (session.Record, error) {
		err := setTraffic(&record, traffic)
		if err == nil {
			err = k.network.SetTraffic(traffic)
			record.Env = mergeMaps(k.network.Env(), record.Env)
		}
		return record, err
	}); err != nil {
		return err
	}
	detail := fmt.Sprintf("deny %q, except %q, headers for %q", traffic.Deny, traffic.Except, slices.Sorted(maps.Keys(traffic.Headers)))
	if k.log(audit.Event{Type: audit.Session, Action: "traffic", Detail: detail}); len(traffic.Headers) == 0 || k.View().State == StateHibernated {
		return nil // each boot has the sandbox trust the proxy, if there are headers
	}
	box, release, err := k.Sandbox(ctx)
	if err != nil {
		return err
	}
	defer release()
	return machine.WhileAlive(ctx, box, machine.AnswerTimeout, func(ctx context.Context) error { return k.network.Attach(ctx, box.Link()) })
}
