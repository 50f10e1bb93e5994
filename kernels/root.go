package kernels

import (
	"context"

	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/internal/audit"
	"github.com/cellblock/cellblock/kernels/machine"
	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/sandbox/remote"
	"github.com/cellblock/cellblock/session"
)

// The accounts that a caller can act as.
const (
	UserAccount = "user"
	RootAccount = "root"
)

// sudosPerSecond keeps a loop from flooding the audit log.
const sudosPerSecond = 100

const howToGetSudo = "this session was made without sudo, so its code can't become root. Make a session with it: " +
	`give --sudo to "cellblock new", "exec", "lab" or "mcp", or "sudo": true to the API`

// AllowsRoot says whether sessions of the profile have a root. A hardened one never has.
func (p Profile) AllowsRoot() bool { return p.Root && !p.Hardened }

// checkRoot is the one place that decides whether a session has a root. It goes by the profile as it is now.
func (m *Manager) checkRoot(record session.Record) error {
	switch profile := m.cfg.Profiles[record.Profile]; {
	case profile.Hardened || record.Isolation.Hardened:
		return Refuse(ErrForbidden, "the profile %q is hardened, so it allows neither root nor sudo", record.Profile)
	case !profile.AllowsRoot():
		return Refuse(ErrForbidden, "the profile %q allows neither root nor sudo; its operator can set root = true in it", record.Profile)
	}
	return nil
}

// chooseSudo gives a new session the sudo that it asks for, and never that of a publication.
func (m *Manager) chooseSudo(record *session.Record, o Options) error {
	err := m.checkRoot(*record)
	if record.Sudo = err == nil && (o.Sudo || o.SudoIfAllowed); o.Sudo {
		return err
	}
	return nil
}

// printIfRootless tells a session that asked for sudo, and began from an earlier release's publication, that it has none yet.
func (k *Kernel) printIfRootless(ctx context.Context) {
	box, release, err := k.Sandbox(ctx)
	if err != nil {
		return // its first request says so
	}
	defer release()
	ctx, cancel := context.WithTimeout(ctx, machine.AnswerTimeout)
	defer cancel()
	if box.Link().LacksRoot(ctx) {
		_ = k.step(func() {
			k.printOnce("This session began from what an older Cellblock published, so it has no sudo until it is restarted, which keeps its files.")
		})
	}
}

// CheckRoot says why a caller may not act as root in the session. A caller who is trusted no
// further than the session's code, as with a session token, needs the session to have sudo.
func (k *Kernel) CheckRoot(isLikeCode bool) error {
	record := k.View().Record
	err := k.m.checkRoot(record)
	if err == nil && isLikeCode && !record.Sudo {
		return Refuse(ErrForbidden, "a session token can act as root only in a session that was made with sudo")
	}
	return err
}

// RemoteAs is Remote for an account. The default is the image's, if the caller may have it.
func (k *Kernel) RemoteAs(ctx context.Context, account string, isLikeCode bool) (client *remote.Client, release func(), err error) {
	isRoot := account == RootAccount
	switch account {
	case "":
		isRoot = k.image.User == RootAccount && k.CheckRoot(isLikeCode) == nil
	case RootAccount:
		err = k.CheckRoot(isLikeCode)
	case UserAccount:
	default:
		err = Refuse(ErrInvalid, "the user must be %q or %q, not %.40q; root can become any other, as with sudo -u", UserAccount, RootAccount, account)
	}
	if err == nil {
		client, release, err = k.Remote(ctx)
	}
	if err == nil && isRoot {
		client = client.AsRoot()
	}
	return client, release, err
}

// answerGuest takes the questions of the session's sandbox.
func (k *Kernel) answerGuest(question link.Question) link.Answer {
	if k.network.asking.Wait(k.tasks.ctx) != nil {
		return link.Answer{Error: "the gateway is away", IsEarly: true}
	}
	record := k.View().Record
	err := k.m.checkRoot(record)
	switch {
	case question == link.MaySudo:
		if err == nil && !record.Sudo {
			err = Refuse(ErrForbidden, "%s", howToGetSudo)
		}
		if err != nil {
			k.log(audit.Event{Type: audit.Command, Action: "sudo", Outcome: "refused"})
			return link.Answer{Error: err.Error()}
		}
		k.log(audit.Event{Type: audit.Command, Action: "sudo"})
		return link.Answer{}
	case question == link.WhichApt && err == nil:
		sources, settings := images.AptForSessions()
		return link.Answer{Apt: &link.Apt{Sources: sources, Settings: settings}}
	}
	return link.Answer{Error: "the gateway has no answer to that"}
}
