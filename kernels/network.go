package kernels

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/time/rate"

	"github.com/cellblock/cellblock/internal/audit"
	"github.com/cellblock/cellblock/internal/policy"
	"github.com/cellblock/cellblock/sandbox/egress"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/session"
)

// The values of a record's Recording.
const (
	Recording = "record"
	Replaying = "replay"
)

// A network is a session's way to the outside.
type network struct {
	*egress.Proxy
	recorder *egress.Recorder
	// answer takes the guest's questions, at the pace of asking.
	answer func(link.Question) link.Answer
	asking *rate.Limiter
}

// Attach serves all the streams that a sandbox opens.
func (n network) Attach(ctx context.Context, l *link.Listener) error {
	l.HandleQuestions(n.answer)
	return n.Proxy.Attach(ctx, l)
}

func (n network) close() {
	if n.Proxy != nil {
		n.Close()
	}
	if n.recorder != nil {
		_ = n.recorder.Close() // the user was told when it became incomplete
	}
}

func (m *Manager) recordingPath(id string) string { return filepath.Join(m.cfg.RecordingsDir, id) }

// openNetwork makes a session's proxy, before the session is shared.
func (k *Kernel) openNetwork() (err error) {
	m, record := k.m, &k.record
	profile := m.cfg.Profiles[record.Profile]
	k.network.answer, k.network.asking = k.answerGuest, rate.NewLimiter(sudosPerSecond, sudosPerSecond)
	record.Sudo = record.Sudo && m.checkRoot(*record) == nil
	// The operator may have tightened or removed the profile since the session began.
	if record.Network.Within(profile.Network) != nil {
		was := record.Network
		if record.Network = (policy.Network{}); profile.Within(was) == nil {
			record.Network = profile.Network
		}
	}
	config := egress.Config{
		Network: record.Network, Traffic: record.Traffic, Credentials: profile.Credentials, Upstream: m.cfg.Upstream, Authority: m.cfg.Authority,
		Limits:  egress.Limits{Connections: int(record.Limits.Connections), PerSecond: record.Limits.ConnectionsPerSecond},
		OnEvent: k.logConnection,
		OnRefusal: func(refusal egress.Refusal) {
			_ = k.step(func() { k.printRefusal(refusal) })
		},
	}
	switch record.Recording {
	case Recording:
		if err = os.MkdirAll(m.cfg.RecordingsDir, 0o700); err == nil {
			config.Record, err = egress.OpenRecorder(m.recordingPath(k.id), egress.MaxRecordingBytes)
		}
	case Replaying:
		var file *os.File
		if file, err = os.Open(m.recordingPath(k.id)); err == nil {
			defer file.Close()
			config.Replay, err = egress.ReadRecording(file)
		}
	}
	if k.network.recorder = config.Record; err == nil {
		k.network.Proxy, err = egress.New(config)
	}
	if err != nil {
		return fmt.Errorf("prepare the session's network: %w", err)
	}
	return nil
}

// printRefusal looks in the running cell for the port that a refused look-up was for.
func (k *Kernel) printRefusal(refusal egress.Refusal) {
	if refusal.LacksPort && k.cells.IsRunning() {
		refusal = *egress.NotAllowedAt(refusal.Host, 0, link.PortNamedWith(refusal.Host, k.cells.Running()[0].Code))
	}
	k.printOnce(refusal.Message)
}

func (k *Kernel) logConnection(event egress.Event) {
	k.m.counters.connections.Add(1)
	entry := audit.Event{
		Type: audit.Connection, Host: event.Host, Port: event.Port, Sent: event.Sent, Received: event.Received,
		Duration: event.Duration, Outcome: string(event.Verdict), Detail: event.Reason,
	}
	if event.Address.IsValid() {
		entry.Address = event.Address.String()
	}
	if event.Verdict != egress.Allowed && event.Verdict != egress.Replayed {
		k.m.counters.refusedConnections.Add(1)
	}
	k.log(entry)
}

// replayFrom gives a new session a copy of another's recording, to be served in
// place of the network.
func (m *Manager) replayFrom(source session.Record, record *session.Record) error {
	if err := becomeReplay(source, record); err != nil {
		return err
	}
	from, err := os.Open(m.recordingPath(source.ID))
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := os.OpenFile(m.recordingPath(record.ID), os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	return errors.Join(err, to.Close())
}

func becomeReplay(source session.Record, record *session.Record) error {
	if source.Recording == "" {
		return Refuse(ErrInvalid, "the session %s was not created with record set, so there is nothing to replay", source.ID)
	}
	record.Recording, record.Network = Replaying, policy.Network{}
	return nil
}
