package kernels

import (
	"bytes"
	"encoding/json"
	"strings"
	"time"

	"github.com/cellblock/cellblock/internal/rawjson"
	"github.com/cellblock/cellblock/internal/render"
	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels/cells"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/session"
	"github.com/cellblock/cellblock/session/widgets"
)

// A notebook shows more than a cell's output messages: widgets, and the payloads of
// its reply. The history and callers of Submit get these as outputs. Jupyter's
// clients get the kernel's messages as they are.

const (
	// Changed widgets are shown after paintPause, and large ones at paintRate bytes a second.
	paintPause = 500 * time.Millisecond
	paintRate  = 64 << 10
	// readRate paces the paintings that read much and change little.
	readRate = 16 << 20
	// restingBoardBytes of widgets stay in memory while a session sleeps.
	restingBoardBytes = 1 << 20
	maxPayloads       = 16
	nextInputHeading  = "[Offered as a next cell, and not run]\n"
)

// A board is the host's copy of a kernel's widgets.
type board struct {
	widgets.Board
	// isBehind says that the kernel may have widgets which the board lacks.
	isBehind bool
	timer    *time.Timer
	// owed is the pause that the last painting has earned.
	owed time.Duration
}

func (k *Kernel) knownBoard() *board {
	if k.widgets.board == nil {
		k.widgets.board = &board{isBehind: k.record.HasComms}
	}
	return k.widgets.board
}

// isCallback tells what a person's use of a widget causes, which is no execution.
func isCallback(m *wire.Message) bool {
	return strings.HasPrefix(m.ParentType, "comm_") && !strings.HasPrefix(m.ParentID, ownPrefix)
}

// causeOf is the request that a widget's change counts for, or "" if the history is to stay as it is.
func (k *Kernel) causeOf(m *wire.Message) string {
	isOwn := strings.HasPrefix(m.ParentID, ownPrefix)
	// A rollback closes the widgets of the cells that it undoes.
	if isCallback(m) || (isOwn && m.Type == "comm_close") {
		return ""
	}
	if e := k.cells.Main(); e != nil && !isOwn { // as with an earlier cell's thread that prints
		return e.MessageID
	}
	return ownPrefix
}

// followComm sees each of the kernel's messages.
func (k *Kernel) followComm(m *wire.Message) {
	if m.Channel != wire.IOPub || (m.Type != "comm_open" && m.Type != "comm_msg" && m.Type != "comm_close") {
		return
	}
	k.knownBoard().Follow(m, k.causeOf(m))
	k.paintSoon()
}

// asShown is what a cell shows of one of the kernel's iopub messages, or nil.
func (k *Kernel) asShown(m *wire.Message) *wire.Message {
	if k.widgets.board == nil || !m.IsOutput() {
		return m
	}
	defer k.paintSoon()
	return k.widgets.board.Route(m, k.causeOf(m))
}

// owesOutput says that a widget has output which the history lacks. A commit must paint
// it first, since the guest then forgets the messages.
func (k *Kernel) owesOutput() bool { return k.widgets.board != nil && k.widgets.board.OwesOutput() }

func (k *Kernel) paintSoon() {
	if b := k.widgets.board; b.timer == nil && b.HasChanges() {
		b.timer = k.after(max(paintPause, b.owed), func() {
			b.timer = nil
			k.paint(k.cells.Main())
			k.commit()
		})
	}
}

// paint brings displayed widgets up to date. e is a running cell, or nil.
func (k *Kernel) paint(e *cells.Cell) {
	b := k.widgets.board
	if b.timer != nil {
		b.timer.Stop()
	}
	b.timer, b.owed = nil, 0
	for _, update := range b.Updates(k.roomToPaint()) {
		b.owed += time.Duration(len(update.Content)) * time.Second / paintRate
		k.keep(e, update)
	}
	b.owed += time.Duration(b.Effort()) * time.Second / readRate
}

func (k *Kernel) roomToPaint() int {
	if most := k.record.Limits.OutputBytes; most > 0 {
		return int(min(most, widgets.MaxBytes/2))
	}
	return widgets.MaxBytes / 2
}

// finishWidgets gives an ending cell its widgets' final state.
func (k *Kernel) finishWidgets(e *cells.Cell) {
	b := k.widgets.board
	if b == nil {
		return
	}
	k.paint(e)
	if e.Describe {
		for _, aside := range b.Asides(e.MessageID, k.roomToPaint()) {
			k.keep(e, aside)
		}
	}
	// A notebook does this for its own cells.
	if e.IsSubmission() && k.phase == live && k.sandbox.death == nil {
		for _, content := range b.Unsynced() {
			update := ownRequest(wire.Shell, "comm_msg", "")
			update.Content = content
			k.sendToKernel(link.KindMessage, update)
		}
	}
	b.EndCell()
	b.owed = 0
}

// recallWidgets goes ahead of a caller's cell, which may show a widget that was made
// before the gateway restarted or the session slept.
func (k *Kernel) recallWidgets() {
	if k.record.HasComms && k.knownBoard().isBehind {
		k.askForWidgets(nil, nil)
	}
}

// resumeWidgets is for a cell that has run on while the gateway restarted.
func (k *Kernel) resumeWidgets(cell *cells.Cell) {
	for displayID, widget := range k.journal.recorder.Controls(cell.Number) {
		k.knownBoard().Adopt(displayID, widget)
	}
	if len(cell.Capturing) > 0 {
		k.knownBoard().Resume(cell.MessageID, cell.Capturing)
	}
}

// restWidgets lets go of most of the memory that a sleeping session's widgets take.
func (k *Kernel) restWidgets() {
	if b := k.widgets.board; b != nil && !k.cells.IsRunning() && b.Shrink(restingBoardBytes) {
		b.isBehind = true
	}
}

// showPayloads records the pager's text, as of `len?`, and code that is offered for
// another cell, as by %load.
func (k *Kernel) showPayloads(e *cells.Cell) {
	if !bytes.Contains(e.Reply, []byte(`"source"`)) {
		return
	}
	count := 0
	for payload := range rawjson.Items(rawjson.Field(e.Reply, "payload")) {
		if count++; count > maxPayloads {
			return
		}
		found := rawjson.Fields(payload, "source", "data", "text")
		text, isAside := "", false
		switch rawjson.Text(found[0]) {
		case "page":
			text = render.WithoutColours(rawjson.Text(rawjson.Field(found[1], "text/plain")))
		case "set_next_input":
			text, isAside = nextInputHeading+rawjson.Text(found[2]), true
		}
		m := k.invent(wire.IOPub, "display_data", e.Message, map[string]any{"data": map[string]string{"text/plain": text}, "aside": isAside})
		if text != "" && k.admitOutput(e, m) != nil {
			k.keep(e, m)
		}
	}
}

// Widgets gives the state of the session's widgets, as far as the host has it, without waking it.
func (k *Kernel) Widgets() map[string]widgets.Saved {
	var widgetsNow widgets.Copy
	var cleaner session.Cleaner
	k.mu.Lock()
	if k.widgets.board != nil {
		widgetsNow, cleaner = k.widgets.board.Copy(), k.journal.recorder.Cleaner()
	}
	k.mu.Unlock()
	return widgetsNow.Saved(cleaner)
}

// LanguageInfo is what the kernel says of its language, and is untrusted. It is nil if unknown.
func (k *Kernel) LanguageInfo() json.RawMessage {
	k.mu.Lock()
	info := k.sandbox.kernelInfo
	k.mu.Unlock()
	return rawjson.Field(info, "language_info")
}
