package accounts

import (
	"crypto/rand"
	"encoding/binary"
	"slices"
	"sync"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"

	"github.com/cellblock/cellblock/sandbox/sentry/abi"
)

const maxTickets = 256

// sudoMark is in the inheritable set of all that sudo has started. It outlasts exec and
// setuid, and under no_new_privs it grants nothing.
var sudoMark = auth.CapabilitySetOf(linux.CAP_KILL)

// ticketBook has the tickets that are offered and not yet taken.
type ticketBook struct {
	mu   sync.Mutex
	open []uintptr
}

var tickets ticketBook

func (b *ticketBook) offer() uintptr {
	var random [8]byte
	_, _ = rand.Read(random[:])                                   // it never fails
	ticket := uintptr(binary.LittleEndian.Uint64(random[:]) >> 1) // a negative result would be an error
	b.mu.Lock()
	defer b.mu.Unlock()
	b.open = append(b.open[max(0, len(b.open)+1-maxTickets):], ticket)
	return ticket
}

func (b *ticketBook) take(ticket uintptr) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	at := slices.Index(b.open, ticket)
	if at >= 0 {
		b.open = slices.Delete(b.open, at, at+1)
	}
	return at >= 0
}

func takeRoot(t *kernel.Task, ticket uintptr) error {
	own := t.Credentials()
	if isOutermost(t) || own.RealKUID == abi.GuestID || !tickets.take(ticket) {
		return linuxerr.EPERM
	}
	root := credentialsOf(0, own.UserNamespace)
	root.InheritableCaps, root.LandlockDomain = sudoMark, own.LandlockDomain
	become(t, root)
	return nil
}
