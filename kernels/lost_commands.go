package kernels

import (
	"time"

	"github.com/cellblock/cellblock/session"
)

// loseCommands records why the next sandbox lacks the commands that began since a
// checkpoint, or all of them if it comes from none.
func (k *Kernel) loseCommands(since *session.Checkpoint, loss session.CommandLoss) {
	if loss.To = time.Now().UTC(); since != nil {
		loss.From = since.Created
	}
	k.record.LostCommands = k.record.LostCommands.With(loss)
}

func (k *Kernel) loseCommandsToRollback(to session.Checkpoint) {
	k.loseCommands(&to, session.CommandLoss{Cause: "The session was rolled back to before it began, by a rollback or a failed atomic cell."})
}

func (k *Kernel) loseCommandsToRestart() {
	k.loseCommands(nil, session.CommandLoss{Cause: "The session was restarted."})
}

func (k *Kernel) loseCommandsToCrash(cause string, fate Fate) {
	since := k.record.Recovery
	if fate != FateRecovered {
		since = nil
	}
	k.loseCommands(since, session.CommandLoss{Cause: cause, IsCrash: true})
}
