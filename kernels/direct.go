package kernels

import (
	"slices"
	"strings"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels/limits"
	"github.com/cellblock/cellblock/kernels/mailbox"
	"github.com/cellblock/cellblock/sandbox/link"
)

// A request is a client's message, and where its answers go.
type request struct {
	message *wire.Message
	from    *mailbox.Box
}

// direct are the clients' messages that are no cells. They bypass the queue.
type direct struct {
	held  []request // until the kernel is live
	asked []request // sent, and owed a reply
	// busy has the ids of all that the kernel says it is working on, cells too.
	busy map[string]bool
}

func (k *Kernel) hold(r request) {
	size := 0
	if k.sandbox.pipe != nil {
		size = k.sandbox.pipe.Held()
	}
	for _, r := range k.direct.held {
		size += r.message.Size()
	}
	if !limits.HasRoomForInput(len(k.direct.held), size) {
		k.reject(r, "KernelUnavailable", "Too many messages are waiting for the kernel.")
		return
	}
	k.direct.held = append(k.direct.held, r)
}

func (k *Kernel) releaseHeld() {
	d := &k.direct
	for _, r := range d.held {
		if r.message.Channel == wire.Stdin {
			k.sendToKernel(k.takeInput(r.message))
			continue
		}
		if strings.HasSuffix(r.message.Type, "_request") {
			// Only its identity is needed to route the reply.
			brief := *r.message
			brief.Metadata, brief.Content, brief.Buffers = nil, nil, nil
			d.asked = newest(append(d.asked, request{&brief, r.from}), limits.MaxOutstanding)
		}
		k.sendToKernel(link.KindMessage, k.commToKernel(r.message))
	}
	d.held = nil
}

// takeInput sees an input_reply on its way to the kernel, and gives its kind of frame.
func (k *Kernel) takeInput(reply *wire.Message) (link.Kind, *wire.Message) {
	if k.record.Prompt = nil; !k.record.AwaitsPassword {
		return link.KindMessage, reply
	}
	k.record.AwaitsPassword = false
	k.hidePassword(wire.Text(reply.Content, "value"))
	return link.KindSecret, reply
}

// passReply gives the kernel's reply to whoever asked.
func (k *Kernel) passReply(m *wire.Message) {
	d := &k.direct
	if at := slices.IndexFunc(d.asked, func(r request) bool { return r.message.ID == m.ParentID }); at >= 0 {
		k.noteDebugInfo(m)
		d.asked[at].from.Put(m)
		d.asked = slices.Delete(d.asked, at, at+1)
	}
}

func (k *Kernel) refuseHeld(err error) {
	for _, r := range k.direct.held {
		k.reject(r, "KernelUnavailable", err.Error())
	}
	k.direct.held = nil
}

func (k *Kernel) rejectAsked(name, text string) {
	for _, r := range k.direct.asked {
		k.reject(r, name, text)
	}
	k.direct.asked = nil
}
