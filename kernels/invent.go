package kernels

import (
	"strings"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels/mailbox"
)

// invent makes a message in the kernel's name. With any other header.session,
// JupyterLab would take it for a restart and drop messages.
func (k *Kernel) invent(channel wire.Channel, msgType string, parent *wire.Message, content any) *wire.Message {
	return wire.New(channel, msgType, k.kernelSession, parent, content)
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

// answerAborted answers a cell as a kernel does after an error.
func (k *Kernel) answerAborted(r request) {
	r.from.Put(k.status("busy", r.message))
	r.from.Put(k.invent(wire.Shell, "execute_reply", r.message, map[string]any{"status": "aborted"}))
	r.from.Put(k.status("idle", r.message))
	k.restoreBusy(r.from)
}

// restoreBusy follows an invented idle status, so a notebook doesn't show a
// running kernel as idle.
func (k *Kernel) restoreBusy(to *mailbox.Box) {
	if e := k.cells.Main(); e != nil {
		to.Put(k.status("busy", e.Message))
	}
}

// reject answers a request that the kernel will never see. Its sender gets the
// whole sequence that it may be waiting for: busy, an error, a reply and idle.
func (k *Kernel) reject(r request, name, text string) {
	m, content := r.message, errorContent(ending{name: name, text: text})
	if m == nil {
		r.from.Put(k.invent(wire.IOPub, "error", nil, content))
		return
	}
	r.from.Put(k.status("busy", m))
	r.from.Put(k.invent(wire.IOPub, "error", m, content))
	if kind, expectsReply := strings.CutSuffix(m.Type, "_request"); expectsReply {
		content["status"] = "error"
		if kind == "execute" {
			content["execution_count"] = nil
		}
		r.from.Put(k.invent(m.Channel, kind+"_reply", m, content))
	}
	r.from.Put(k.status("idle", m))
	k.restoreBusy(r.from)
}
