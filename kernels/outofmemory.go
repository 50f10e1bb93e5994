package kernels

import (
	"fmt"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels/cells"
	"github.com/cellblock/cellblock/kernels/limits"
	"github.com/cellblock/cellblock/session"
)

// howToRaiseMemory is a sentence for whoever has met the limit.
func (m *Manager) howToRaiseMemory(record session.Record) string {
	most := m.cfg.Profiles[record.Profile].MemoryBytes
	switch present := m.presentLimits(record).MemoryBytes; {
	case present > record.Limits.MemoryBytes:
		return fmt.Sprintf("Restart the kernel to raise it to %v.", present)
	case present < most:
		return fmt.Sprintf("To raise it, start a session with a larger limits.memory_bytes, up to %v.", most)
	case record.Profile == m.cfg.DefaultProfile:
		return "To raise it, start Cellblock with a larger --memory, and restart the kernel."
	}
	return fmt.Sprintf("To raise it, give the profile %q more memory in Cellblock's config file, and restart the kernel.", record.Profile)
}

func (k *Kernel) memoryLimitText() string {
	return fmt.Sprintf("The session's limit on memory is %v. %s", k.record.Limits.MemoryBytes, k.m.howToRaiseMemory(k.record))
}

// nameMemoryLimit adds the limit to an error that it caused, which the kernel can't know.
func (k *Kernel) nameMemoryLimit(m *wire.Message) *wire.Message {
	if (m.Type != "error" && m.Type != "execute_reply") || !limits.ShowsLackOfMemory(m.Content) {
		return m
	}
	failure, text := cells.FailureOf(m.Content), k.memoryLimitText()
	if !limits.ShowsLackOfMemory([]byte(failure.Name + failure.Value)) { // the traceback quotes code, which may say anything
		return m
	}
	if m.Type == "error" {
		k.logLimit("memory", k.record.Limits.MemoryBytes)
	}
	value := text
	if failure.Value != "" {
		value = failure.Value + "\n" + text
	}
	named := *m
	named.Content = wire.Edit(m.Content, map[string]any{"evalue": value, "traceback": append(failure.Traceback, text)})
	return &named
}

// printMemoryLimit is for a process beside the kernel, whose error is at most in its output.
func (k *Kernel) printMemoryLimit(what string) {
	k.printLimit(&limits.Hit{Name: "memory", Value: k.record.Limits.MemoryBytes, Text: what + k.memoryLimitText()})
}
