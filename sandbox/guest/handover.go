package guest

import (
	"maps"
	"sync"
	"syscall"
	"time"

	"github.com/cellblock/cellblock/sandbox/guest/userfiles"
	"github.com/cellblock/cellblock/sandbox/link"
)

var errFrozen = userfiles.Refuse(link.CauseBusy, "the session's kernel is being replaced; try again")

// handover is what the guest does so that its files can go to another sandbox.
type handover struct {
	mu       sync.Mutex
	isFrozen bool
	template map[string]userfiles.Stamp // nil if no files can be made again
}

// freeze stops the user's processes. Nothing that is acknowledged from now on may
// change a file, since the copy could miss it.
func (h *handover) freeze() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.isFrozen = true
	for range 2 { // a process may have been forking
		_ = syscall.Kill(-1, syscall.SIGSTOP) // there may be none
		time.Sleep(2 * time.Millisecond)
	}
}

func (h *handover) thaw() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.isFrozen {
		h.isFrozen = false
		_ = syscall.Kill(-1, syscall.SIGCONT)
	}
}

func (h *handover) refusal() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.isFrozen {
		return errFrozen
	}
	return nil
}

func (h *handover) markTemplate(roots []link.Path) {
	template := maps.Collect(userfiles.Stamps(roots))
	h.mu.Lock()
	defer h.mu.Unlock()
	h.template = template
}

// hasChanged reports whether replacing the sandbox by its template would lose something.
func (h *handover) hasChanged(roots []link.Path) bool {
	if rootAccount.hasActed.Load() { // it can write outside the roots
		return true
	}
	h.mu.Lock()
	template, count := h.template, 0
	h.mu.Unlock()
	for path, stamp := range userfiles.Stamps(roots) {
		if was, found := template[path]; !found || was != stamp {
			return true
		}
		count++
	}
	return template == nil || count != len(template)
}
