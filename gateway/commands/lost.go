package commands

import (
	"fmt"
	"time"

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

// LastLoss says which commands last went with their sandbox and why, or is empty if none has.
// It is for a caller who names a command by pid, which doesn't tell when it began.
func LastLoss(k *kernels.Kernel) string {
	losses := k.View().LostCommands.Losses
	if len(losses) == 0 {
		return ""
	}
	loss := losses[len(losses)-1]
	when := "before " + loss.To.Format(time.RFC3339)
	if !loss.From.IsZero() {
		when = fmt.Sprintf("between %s and %s", loss.From.Format(time.RFC3339), loss.To.Format(time.RFC3339))
	}
	return fmt.Sprintf("If it began %s, it is gone, and was cut short if it was still running. %s", when, loss.Cause)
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
