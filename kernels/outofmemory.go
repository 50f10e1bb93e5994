package kernels

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels/cells"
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

// memorySigns are how languages and libraries report an allocation that was refused.
var memorySigns = []string{"MemoryError", "Cannot allocate memory", "cannot allocate vector", "can't allocate memory", "bad_alloc", "allocation failed"}

func showsLackOfMemory(text []byte) bool {
	has := func(sign string) bool { return bytes.Contains(text, []byte(sign)) }
	return slices.ContainsFunc(memorySigns, has) && !has("CUDA out of memory") // that is a GPU's own
}

// nameMemoryLimit adds the limit to an error that it caused, which the kernel can't know.
func (k *Kernel) nameMemoryLimit(m *wire.Message) *wire.Message {
	if (m.Type != "error" && m.Type != "execute_reply") || !showsLackOfMemory(m.Content) {
		return m
	}
	failure, text := cells.FailureOf(m.Content), k.memoryLimitText()
	if !showsLackOfMemory([]byte(failure.Name + failure.Value)) { // the traceback quotes code, which may say anything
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

// tellOfMemory is for a process beside the kernel, whose error is at most in its output.
func (k *Kernel) tellOfMemory(what string) {
	if k.tell(what + k.memoryLimitText()) {
		k.logLimit("memory", k.record.Limits.MemoryBytes)
	}
}
