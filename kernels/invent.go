package kernels

import (
	"strings"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels/mailbox"
)

// invent makes a message in the kernel's name. With any other header.session,
// JupyterLab would take it for a restart and drop messages.
func (k *Kernel) invent(channel wire.Channel, msgType string, parent *wire.Message, content any) *wire.Message {
	return wire.New(channel, msgType, k.sandbox.kernelSession, parent, content)
}

func (k *Kernel) status(state string, parent *wire.Message) *wire.Message {
	return k.invent(wire.IOPub, "status", parent, map[string]string{"execution_state": state})
}

func (k *Kernel) announce(state string) {
	if state != "restarting" || !k.keepsWidgets() {
		k.cells.announcements = append(k.cells.announcements, k.status(state, nil))
		k.releaseAnnouncements()
	}
}

// releaseAnnouncements keeps a new state behind the answers of the cells that it has ended.
// A notebook that heard of a restart first would drop them.
func (k *Kernel) releaseAnnouncements() {
	if !k.cells.IsStoring() {
		for _, m := range k.cells.announcements {
			k.clients.Broadcast(m)
		}
		k.cells.announcements = nil
	}
}

// restoreBusy follows an invented idle status, so a notebook doesn't show a
// running kernel as idle.
func (k *Kernel) restoreBusy(to *mailbox.Box) {
	if e := k.cells.Main(); e != nil {
		to.Put(k.status("busy", e.Message))
	}
}

// answerUnseen gives a client the whole answer to a request that the kernel never saw.
func (k *Kernel) answerUnseen(to *mailbox.Box, answer []*wire.Message) {
	for _, m := range answer {
		to.Put(m)
	}
	k.restoreBusy(to)
}

// abortedAnswer is a kernel's to a cell that comes behind an error.
func (k *Kernel) abortedAnswer(m *wire.Message) []*wire.Message {
	return []*wire.Message{k.status("busy", m), k.invent(wire.Shell, "execute_reply", m, map[string]any{"status": "aborted"}), k.status("idle", m)}
}

// rejection is the whole sequence that a request's sender may be waiting for: busy, an error, a reply and idle.
func (k *Kernel) rejection(m *wire.Message, name, text string) []*wire.Message {
	content := errorContent(ending{name: name, text: text})
	answer := []*wire.Message{k.status("busy", m), k.invent(wire.IOPub, "error", m, content)}
	if kind, expectsReply := strings.CutSuffix(m.Type, "_request"); expectsReply {
		content["status"] = "error"
		if kind == "execute" {
			content["execution_count"] = nil
		}
		answer = append(answer, k.invent(m.Channel, kind+"_reply", m, content))
	}
	return append(answer, k.status("idle", m))
}

func (k *Kernel) reject(r request, name, text string) {
	if r.message == nil {
		r.from.Put(k.invent(wire.IOPub, "error", nil, errorContent(ending{name: name, text: text})))
	} else {
		k.answerUnseen(r.from, k.rejection(r.message, name, text))
	}
}
