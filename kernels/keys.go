package kernels

import (
	"cmp"
	"context"
	"crypto/hmac"
	"fmt"
	"slices"

	"github.com/google/uuid"

	"github.com/cellblock/cellblock/kernels/cells"
	"github.com/cellblock/cellblock/session"
)

// An idempotency key gives its cell an id that follows from it. While the cell is unanswered
// the queue has that id, and the change that records its end adds it to the session's keys.
// So at no moment, and after no crash, is it in neither.

const maxKeyBytes = 256

// usedKeys are those whose cells have ended, by the cells' ids.
type usedKeys struct {
	byID map[string]session.Key
	// order has the ids, oldest first.
	order     []string
	unwritten []session.Key
	// isLoaded says that those from before the session was adopted are here too.
	isLoaded bool
}

func (u *usedKeys) add(key session.Key) {
	if u.byID == nil {
		u.byID = map[string]session.Key{}
	}
	if _, isKnown := u.byID[key.ID]; !isKnown {
		u.order = append(u.order, key.ID)
	}
	if u.byID[key.ID] = key; len(u.order) > session.MaxKeys {
		delete(u.byID, u.order[0])
		u.order = u.order[1:]
	}
}

// load puts stored keys before those that were added meanwhile.
func (u *usedKeys) load(stored []session.Key) {
	if u.isLoaded {
		return
	}
	for _, id := range u.order {
		stored = append(stored, u.byID[id])
	}
	u.byID, u.order, u.isLoaded = nil, nil, true
	for _, key := range stored {
		u.add(key)
	}
}

func (u *usedKeys) takeUnwritten() (keys []session.Key) {
	keys, u.unwritten = u.unwritten, nil
	return keys
}

func (k *Kernel) idOfKey(key string) string {
	return uuid.NewSHA1(uuid.NameSpaceURL, []byte(k.id+"/"+key)).String()
}

func isKeyed(id string) bool {
	parsed, err := uuid.Parse(id)
	return err == nil && parsed.Version() == 5
}

func (k *Kernel) digestOf(s Submission) []byte {
	return k.m.cfg.Book.Digest(fmt.Appendf(nil, "%q %q %d %t %q %d", s.Env, s.Code, s.Timeout, s.Atomic, s.Inputs, s.OutputBytes))
}

// useKey is part of recording a cell's end. A key whose cell was refused stays free.
func (k *Kernel) useKey(c *cells.Cell) {
	if c.Refusal != nil || !isKeyed(c.ID) {
		return
	}
	k.record.Keys++
	key := session.Key{Serial: k.record.Keys, ID: c.ID, Number: c.Number, Digest: c.Digest}
	k.cells.keys.add(key)
	k.cells.keys.unwritten = append(k.cells.keys.unwritten, key)
}

// loadKeys reads an adopted session's keys, when they are first needed.
func (k *Kernel) loadKeys(ctx context.Context) error {
	k.mu.Lock()
	isLoaded, record := k.cells.keys.isLoaded || !k.IsAdopted(), k.record
	k.mu.Unlock()
	if isLoaded {
		return nil
	}
	keys, err := k.m.cfg.Book.Keys(ctx, k.id)
	if err != nil {
		return err
	}
	// A lost node's last writes may have landed after its heir read the record. Those were
	// never answered, and their numbers now go to other cells.
	keys = slices.DeleteFunc(keys, func(key session.Key) bool { return key.Serial > record.Keys })
	// Earlier releases left only the ids in the history, and those come before any stored key.
	// A record that such a release has written since counts no keys, so none is left here.
	var earlier []session.Key
	var before uint64
	if len(keys) > 0 {
		before = keys[0].Number
	}
	if err := k.searchHistory(ctx, record, before, func(e session.Execution) bool {
		isRefused := e.Status == session.StatusAborted && e.Error != nil
		if isKeyed(e.ID) && e.Status != session.StatusRunning && !isRefused {
			earlier = append(earlier, session.Key{ID: e.ID, Number: e.Number})
		}
		return true
	}); err != nil {
		return err
	}
	slices.Reverse(earlier)
	k.mu.Lock()
	defer k.mu.Unlock()
	k.cells.keys.load(append(earlier, keys...))
	return nil
}

// checkRetry refuses a key that comes with another request than its first. A cell that an
// earlier release accepted has no digest, so its code is compared.
func (k *Kernel) checkRetry(key string, first *Watch, retry *cells.Cell) error {
	view := first.View()
	isSame := hmac.Equal(view.Digest, retry.Digest)
	if len(view.Digest) == 0 && view.Number == 0 {
		isSame = view.Code == retry.Code
	} else if len(view.Digest) == 0 {
		stored, err := k.m.cfg.Book.Execution(k.tasks.ctx, k.View().Record, view.Number)
		if err != nil {
			return cmp.Or(k.Err(), err)
		}
		isSame = stored.Erased || stored.Lost || stored.Code == retry.Code
	}
	if !isSame {
		return Refuse(ErrConflict, "the idempotency key %.80q was used for another request, execution %s", key, view.ID)
	}
	return nil
}
