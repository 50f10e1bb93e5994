package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/internal/policy"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/session"
	"github.com/cellblock/cellblock/session/widgets"
)

const (
	maxReplayed    = 10_000
	maxDifferences = 10 // for one execution
	excerptBytes   = 300
)

// ReplayOptions say how to replay a history.
type ReplayOptions struct {
	// Timeout is for each cell. Zero means three times what it took, and at least DefaultTimeout.
	Timeout time.Duration
	// By names the caller's token, for the audit log.
	By string
	// Report, if set, is told of each cell.
	Report func(client.Progress)
}

// Replay runs a session's history in a fresh session, which it then deletes. The
// original is not woken.
func (s *Service) Replay(ctx context.Context, k *kernels.Kernel, o ReplayOptions) (*client.Replay, error) {
	record, report := k.View().Record, &client.Replay{Executions: []client.Replayed{}}
	// It gets no shared workspace, whose files a replay would change.
	options := kernels.Options{
		Tenant: record.Tenant, By: o.By, Repeat: &record, Env: record.Env, Dir: record.Dir, Limits: record.Limits,
		Profile: record.Profile, Network: &record.Network, Traffic: &record.Traffic, DataSets: record.DataSets, Sudo: record.Sudo,
	}
	if record.Traffic.CheckWithin(record.Network) != nil { // the network was narrowed since, so some exceptions are idle
		options.Traffic = &policy.Traffic{Deny: record.Traffic.Deny, Headers: record.Traffic.Headers}
	}
	if record.Recording != "" {
		options.Replay, options.Traffic = record.ID, &policy.Traffic{}
	}
	if record.FromPublication != "" {
		options.DataSets = nil // the publication brings its own
	}
	return report, s.InFreshSession(ctx, options, func(fresh *kernels.Kernel) error {
		// A session from a publication begins with the publication's history.
		total := 0
		if err := s.eachExecution(ctx, record, fresh.View().Timeline.Last, func(e session.Execution) error {
			if len(report.Executions) == maxReplayed {
				return kernels.Refuse(kernels.ErrConflict, "a replay takes at most %d executions", maxReplayed)
			}
			entry := client.Replayed{Number: e.Number, Code: strings.Clone(Shorten(e.Code, excerptBytes)), Outcome: "skipped", Reason: whyNotReplayed(e)}
			if report.Executions = append(report.Executions, entry); entry.Reason == "" {
				total++
			}
			return nil
		}); err != nil {
			return err
		}
		copies, err := s.rerun(ctx, record, fresh, report.Executions, total, o)
		if err != nil {
			return err
		}
		return s.compareAll(ctx, record, fresh.View().Record, copies, report)
	})
}

func whyNotReplayed(e session.Execution) string {
	switch {
	case e.Erased:
		return "it was erased"
	case e.Lost:
		return "the store has lost it"
	case e.Status == session.StatusRunning:
		return "it is still running"
	case e.Status != session.StatusOK && e.Status != session.StatusError, e.Error != nil && e.Error.Name == "KeyboardInterrupt":
		return "it was stopped before its end"
	}
	return ""
}

// rerun returns each copy's number, by its original's.
func (s *Service) rerun(ctx context.Context, record session.Record, fresh *kernels.Kernel, entries []client.Replayed, total int, o ReplayOptions) (map[uint64]uint64, error) {
	copies, lastRun, reading := map[uint64]uint64{}, fresh.View().Run, s.newReading(ctx, true)
	for _, entry := range entries {
		if entry.Reason != "" {
			continue
		}
		e, err := reading.read(ctx, record, entry.Number)
		if err != nil {
			return nil, err
		}
		e.Outputs = nil // the cell may run for long
		reading.keep(0)
		if e.Run != lastRun {
			if err := fresh.Restart(ctx); err != nil {
				return nil, err
			}
		}
		timeout := cmp.Or(o.Timeout, max(DefaultTimeout, 3*time.Duration(e.DurationMS)*time.Millisecond))
		ran, err := runCell(ctx, fresh, kernels.Submission{Code: e.Code, Timeout: timeout, By: o.By}, client.Progress{Cell: len(copies) + 1, Total: total}, o.Report)
		if err != nil {
			return nil, err
		}
		copies[e.Number], lastRun = ran.Execution.Number, e.Run
	}
	return copies, nil
}

func (s *Service) compareAll(ctx context.Context, record, fresh session.Record, copies map[uint64]uint64, report *client.Replay) error {
	reading := s.newReading(ctx, true)
	for i := range report.Executions {
		entry := &report.Executions[i]
		if entry.Reason != "" {
			report.Skipped++
			continue
		}
		original, err := reading.read(ctx, record, entry.Number)
		if err != nil {
			return err
		}
		again, err := reading.read(ctx, fresh, copies[entry.Number])
		if err != nil {
			return err
		}
		if original.Silent { // its copy was not, and may show more
			original.Outputs, again.Outputs = nil, nil
		}
		if entry.Differences = compare(original, again); len(entry.Differences) == 0 {
			entry.Outcome = "same"
			report.Same++
		} else {
			entry.Outcome = "different"
			report.Different++
		}
		reading.keep(0)
	}
	return nil
}

func compare(original, again session.Execution) (differences []client.Difference) {
	before, after := parts(original), parts(again)
	names := slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(after))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		a, b := before[name], after[name]
		if a == b || len(differences) == maxDifferences {
			continue
		}
		same := 0
		for same < min(len(a), len(b)) && a[same] == b[same] {
			same++
		}
		excerpt := func(text string) string {
			return strings.Clone(prefix(suffix(text, len(text)-same+excerptBytes/3), excerptBytes))
		}
		differences = append(differences, client.Difference{Part: name, Original: excerpt(a), Replayed: excerpt(b)})
	}
	return differences
}

// address matches what Python's default repr says of an object's place in memory.
var address = regexp.MustCompile(` at 0x[0-9a-f]{6,16}`)

// parts names what is compared of an execution. Tracebacks hold execution
// counts, and timing decides how stdout and stderr interleave, so neither is.
func parts(e session.Execution) map[string]string {
	found, streams, shown := map[string]string{"status": string(e.Status)}, map[string][]string{}, 0
	if e.Error != nil {
		found["error"] = e.Error.Name + ": " + e.Error.Value
	}
	for _, output := range widgets.Unfold(e.Outputs) {
		if output.Aside { // only some cells have them
			continue
		}
		switch output.Type {
		case "stream":
			streams[output.Name] = append(streams[output.Name], output.Text)
		case "display_data", "execute_result":
			shown++
			for mimeType, value := range output.Data {
				text := string(value)
				_ = json.Unmarshal(value, &text) // any other value is compared as JSON
				if !strings.HasPrefix(mimeType, session.OwnTypes) && mimeType != widgets.ViewType {
					found[fmt.Sprintf("output %d %s", shown, prefix(mimeType, 100))] = text
				}
			}
		}
	}
	for name, texts := range streams {
		found[name] = strings.Join(texts, "")
	}
	for name, text := range found {
		found[name] = address.ReplaceAllString(text, " at 0x…")
	}
	return found
}
