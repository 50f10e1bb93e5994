package kernels

import (
	"slices"
	"strings"
)

// A Selector picks the sessions for which all of its parts hold.
type Selector struct {
	// Labels are each NAME or NAME=VALUE.
	Labels []string `json:"labels,omitempty"`
	// Parent is the id of the session that they were forked from, which may be gone.
	Parent string `json:"parent,omitempty"`
}

func (s Selector) matches(view View) bool {
	if s.Parent != "" && !view.isForkOf(strings.ToLower(s.Parent)) {
		return false
	}
	return !slices.ContainsFunc(s.Labels, func(label string) bool {
		name, wanted, hasValue := strings.Cut(label, "=")
		value, found := view.Labels[name]
		return !found || (hasValue && value != wanted)
	})
}

// CheckForDeletion refuses a selector that picks every session, or that lacks a label's name.
func (s Selector) CheckForDeletion() error {
	if len(s.Labels) == 0 && s.Parent == "" {
		return Refuse(ErrInvalid, "name a label or a parent, to say which sessions to delete")
	}
	for _, label := range s.Labels {
		if name, _, _ := strings.Cut(label, "="); name == "" {
			return Refuse(ErrInvalid, "a label is NAME or NAME=VALUE, not %.80q", label)
		}
	}
	return nil
}

// Select is List for the sessions that a selector picks.
func (m *Manager) Select(tenant string, s Selector) []View {
	return slices.DeleteFunc(m.List(tenant), func(view View) bool { return !s.matches(view) })
}

// DeleteIfSelected fails with ErrNotFound for a session whose labels have changed since it was listed.
func (k *Kernel) DeleteIfSelected(s Selector) error {
	if err := s.CheckForDeletion(); err != nil {
		return err
	}
	if !s.matches(k.View()) {
		return Refuse(ErrNotFound, "the session's labels no longer match")
	}
	return k.Delete()
}
