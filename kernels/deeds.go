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

const maxDeedPathBytes = 200

// A witness keeps in the record what callers do to a session's files and commands. Its
// methods take the lock themselves.
type witness struct{ k *Kernel }

func (w witness) ChangedFile(how string, path link.Path) {
	name := truncate(string(path), maxDeedPathBytes)
	if isInWorkDir := strings.HasPrefix(name+"/", WorkDir+"/"); !isInWorkDir || w.k.View().Workspace == "" {
		w.note(session.Deed{Subject: name, Text: how + " " + strconv.Quote(name)})
	}
}

func (w witness) StartedCommand(command link.Command) {
	_ = w.k.step(func() { w.k.record.LostCommands.LastBegan = time.Now().UTC() })
	w.note(deedOf(command))
}

func deedOf(command link.Command) session.Deed {
	id := truncate(command.ID, 64)
	return session.Deed{Subject: id, Text: fmt.Sprintf("the command %q (%s)", truncate(command.Text, 72), id)}
}

func (w witness) note(deed session.Deed) {
	_ = w.k.step(func() {
		deed.At = time.Now().UTC()
		w.k.record.Unsaved = w.k.record.Unsaved.With(deed)
		w.k.commit()
	})
}

// ExplainMissing tells a caller who never runs a cell, and so never sees its notice.
func (w witness) ExplainMissing(text string) string {
	_ = w.k.step(func() {
		if slices.ContainsFunc(w.k.casualties.deeds, func(deed session.Deed) bool {
			quoted := strconv.Quote(deed.Subject)
			return strings.Contains(text, quoted) || strings.Contains(text, strings.TrimSuffix(quoted, `"`)+"/")
		}) {
			text += ". It was lost in a crash. " + w.k.casualties.why
		}
	})
	return text
}

// setRecovery forgets the deeds that no loss can take any more.
func (k *Kernel) setRecovery(point session.Checkpoint) {
	k.record.Recovery = &point
	k.record.Unsaved = k.record.Unsaved.Since(k.m.cfg.Cluster.SafePoint(k.record))
}

// casualties are what the last crash took, and its cause.
type casualties struct {
	why   string
	deeds []session.Deed
}

// listDeeds gives a line for each beneath a heading, or nothing if there are none.
func listDeeds(heading string, deeds session.Deeds) string {
	if len(deeds.Latest) == 0 {
		return ""
	}
	text := "\n" + heading
	if deeds.Earlier > 0 {
		text += fmt.Sprintf("\n  (%d earlier ones)", deeds.Earlier)
	}
	for _, deed := range deeds.Latest {
		text += "\n  " + deed.Text
	}
	return text
}
