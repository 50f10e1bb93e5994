package commands

import (
	"fmt"

	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/sandbox/remote"
	"github.com/cellblock/cellblock/session"
)

// Explain replaces a sandbox's "no such command" with what took the command, if that is known.
// It gives any other error as it is.
func Explain(k *kernels.Kernel, id string, err error) error {
	switch loss, isLost := lossOf(k, id, err); {
	case !isLost:
		return err
	case loss.IsCrash: // as with a file that a crash took
		return &remote.Error{Cause: link.CauseNotFound, Text: fmt.Sprintf("the session has no command %q. It was lost in a crash. %s", id, loss.Cause)}
	default:
		return cutShort(id, loss)
	}
}

func lossOf(k *kernels.Kernel, id string, err error) (session.CommandLoss, bool) {
	began, isID := remote.CommandBegan(id)
	if !isID || remote.CauseOf(err) != link.CauseNotFound {
		return session.CommandLoss{}, false
	}
	return k.View().LostCommands.Of(began)
}

// cutShort has the cause of any other request to a command that has ended.
func cutShort(id string, loss session.CommandLoss) error {
	return &remote.Error{Cause: link.CauseConflict, Text: fmt.Sprintf("the command %q is gone with its output, and was cut short if it was still running. %s", id, loss.Cause)}
}
