package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cellblock/cellblock/client"
)

func fork(ctx context.Context, session *client.Session, a sessionArguments) (*reply, error) {
	before, err := a.before()
	if err != nil {
		return nil, err
	}
	if a.Lifetime < 0 || a.Lifetime > lease.Seconds() {
		return nil, fmt.Errorf("lifetime must be from 0 to %.0f seconds, not %v", lease.Seconds(), a.Lifetime)
	}
	options := client.ForkOptions{Count: a.Count, Checkpoint: a.Checkpoint, Before: before, Reseed: a.Reseed, Labels: a.Labels}
	if a.Lifetime > 0 {
		options.Lifetime, options.Labels = max(time.Duration(a.Lifetime*float64(time.Second)), time.Nanosecond), map[string]string{fixedLabel: "true"}
		maps.Copy(options.Labels, a.Labels)
	}
	answer := new(reply)
	forks, err := session.Fork(ctx, &options)
	for _, fork := range forks {
		answer.addLine("Forked into the session " + fork.ID() + ".")
		err = errors.Join(err, leaseFork(ctx, fork))
	}
	return answer, err
}

// leaseFork gives a lease to the fork of a session that MCP didn't make.
func leaseFork(ctx context.Context, fork *client.Session) error {
	info, err := fork.Info(ctx)
	if err != nil || !info.Expires.IsZero() {
		return err
	}
	labels := map[string]string{leaseLabel: leaseValue}
	for name, value := range info.Labels {
		labels[name] = cmp.Or(labels[name], value)
	}
	_, err = fork.Update(ctx, client.Changes{Labels: labels, Lifetime: new(lease)})
	return err
}

func (a sessionArguments) selection() (o client.ListOptions, err error) {
	for _, name := range slices.Sorted(maps.Keys(a.Labels)) {
		if strings.Contains(name, "=") { // it would pick another label's sessions
			return o, fmt.Errorf("sessions can't be picked by the label %.80q, which has '=' in its name", name)
		}
		o.Labels = append(o.Labels, name+"="+a.Labels[name])
	}
	if a.Parent != nil {
		if o.Parent = strings.TrimSpace(*a.Parent); o.Parent == "" {
			return o, errors.New("parent must be a session's id, and is empty")
		}
	}
	return o, nil
}

func (c *connection) listSelected(ctx context.Context, a sessionArguments) (*sdk.CallToolResult, error) {
	o, err := a.selection()
	if err != nil {
		return nil, err
	}
	infos, err := c.sessions.gateway.List(ctx, &o)
	return describeSessions(infos).result(), err
}

func (c *connection) deleteSelected(ctx context.Context, a sessionArguments) (*sdk.CallToolResult, error) {
	o, err := a.selection()
	if err != nil {
		return nil, err
	} else if a.Session != "" {
		return nil, errors.New("delete takes a session, or else labels and a parent; to delete a session's forks, give its id as parent")
	}
	deleted, err := c.sessions.gateway.DeleteSessions(ctx, o)
	if len(deleted) == 0 && err != nil {
		return nil, err
	}
	answer := &reply{isError: err != nil}
	if answer.addLine(fmt.Sprintf("Sessions deleted: %d.", len(deleted))); err != nil {
		answer.addLine("Not deleted: " + err.Error())
	}
	for _, id := range deleted {
		answer.addLine(id)
		c.sessions.forgetIfGone(ctx, c.sessions.gateway.Session(id))
	}
	return answer.result(), nil
}
