package kernels

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/session"
)

const maxActionPathBytes = 200

// An actionLog keeps in the record what callers do to a session's files and commands. Its
// methods take the lock themselves.
type actionLog struct{ k *Kernel }

func (l actionLog) ChangedFile(how string, path link.Path) {
	name := truncate(string(path), maxActionPathBytes)
	if isInWorkDir := strings.HasPrefix(name+"/", WorkDir+"/"); !isInWorkDir || l.k.View().Workspace == "" {
		l.note(session.Action{Subject: name, Text: how + " " + strconv.Quote(name)})
	}
}

func (l actionLog) StartedCommand(command link.Command) {
	_ = l.k.step(func() { l.k.record.LostCommands.LastBegan = time.Now().UTC() })
	l.note(actionOf(command))
}

func actionOf(command link.Command) session.Action {
	id := truncate(command.ID, 64)
	return session.Action{Subject: id, Text: fmt.Sprintf("the command %q (%s)", truncate(command.Text, 72), id)}
}

func (l actionLog) note(action session.Action) {
	_ = l.k.step(func() {
		l.k.noteAction()
		action.At = time.Now().UTC()
		l.k.record.Unsaved = l.k.record.Unsaved.With(action)
		l.k.commit()
	})
}

// ExplainMissing tells a caller who never runs a cell, and so never sees its notice.
func (l actionLog) ExplainMissing(text string) string {
	_ = l.k.step(func() {
		if slices.ContainsFunc(l.k.crashes.last.actions, func(action session.Action) bool {
			quoted := strconv.Quote(action.Subject)
			return strings.Contains(text, quoted) || strings.Contains(text, strings.TrimSuffix(quoted, `"`)+"/")
		}) {
			text += ". It was lost in a crash. " + l.k.crashes.last.cause
		}
	})
	return text
}

// setRecovery forgets the actions that no loss can take any more.
func (k *Kernel) setRecovery(point session.Checkpoint) {
	k.record.Recovery, k.record.Undo.Recent = &point, nil
	k.record.Unsaved = k.record.Unsaved.Since(k.m.cfg.Cluster.SafePoint(k.record))
}

func actionsOf(commands []link.Command) (actions session.Actions) {
	for _, command := range commands {
		actions = actions.With(actionOf(command))
	}
	return actions
}
