package kernels

import (
	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels/cells"
	"github.com/cellblock/cellblock/kernels/limits"
)

// This file prints the gateway's own words into cells, and so into their history.

const maxNoticeBytes = 8 << 10

// print adds a line to one of a cell's streams, as its code could have.
func (k *Kernel) print(c *cells.Cell, stream, text string) {
	k.publish(c, k.invent(wire.IOPub, "stream", c.Message, map[string]string{"name": stream, "text": text + "\n"}))
	k.commit()
}

// printNotice prints in the gateway's name into the cell of a request, which may have ended.
func (k *Kernel) printNotice(requestID, text string) {
	c := k.cells.ByMessage(requestID)
	parent := wire.Placeholder(truncate(requestID, 256), "execute_request", "")
	if c != nil {
		parent = c.Message
	}
	k.publish(c, wire.Notice(k.sandbox.kernelSession, parent.Header, text))
}

// printOnce puts a notice in the running cell, or else in the next one. It reports
// false if the session has had this one, or too many, since its last cell began.
func (k *Kernel) printOnce(text string) bool {
	if !k.meter.AdmitNotice(text) {
		return false
	}
	switch {
	case k.cells.IsRunning():
		k.printNotice(k.cells.Running()[0].MessageID, text)
	case k.record.Notice == "":
		k.record.Notice = text
	case len(k.record.Notice) < maxNoticeBytes:
		k.record.Notice += "\n" + text
	}
	k.commitSoon()
	return true
}

// printLimit is printOnce for a limit, which the audit log gets too.
func (k *Kernel) printLimit(hit *limits.Hit) {
	if k.printOnce(hit.Text) && hit.Name != "" {
		k.logLimit(hit.Name, hit.Value)
	}
}

// printLockNotices passes on what the sandbox says of file locks in its workspace.
func (k *Kernel) printLockNotices() {
	if k.sandbox.machine != nil {
		for _, text := range k.sandbox.machine.Notices() {
			k.printOnce(text)
		}
	}
}
