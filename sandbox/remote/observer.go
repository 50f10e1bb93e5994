package remote

import (
	"fmt"

	"github.com/cellblock/cellblock/sandbox/link"
)

// An Observer is told what a client changes, so that it can say what is lost with a sandbox.
type Observer interface {
	ChangedFile(how string, path link.Path)
	StartedCommand(command link.Command)
	// ExplainMissing adds to a refusal of CauseNotFound what it knows of the cause.
	ExplainMissing(text string) string
}

type noObserver struct{}

func (noObserver) ChangedFile(string, link.Path)     {}
func (noObserver) StartedCommand(link.Command)       {}
func (noObserver) ExplainMissing(text string) string { return text }

// changes names the file actions that change something.
var changes = map[link.FileAction]string{
	link.FileWrite: "the upload of", link.FileUnpack: "the archive unpacked in", link.FileMkdir: "the new folder",
	link.FileMove: "the move to", link.FileRemove: "the removal of",
}

func (c *Client) report(request link.FileRequest, reply link.FileReply) {
	if how, isChange := changes[request.Action]; isChange {
		c.Observer.ChangedFile(how, reply.Entry.Path)
	}
}

func refusalOf(w Observer, cause link.Cause, text string) error {
	if text = fmt.Sprintf("%.1000s", text); cause == link.CauseNotFound {
		text = w.ExplainMissing(text)
	}
	return &Error{cause, text}
}
