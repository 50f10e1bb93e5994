package agent

import (
	"context"
	"crypto/sha256"
	"slices"
	"sync"
	"time"

	"github.com/cellblock/cellblock/internal/audit"
	"github.com/cellblock/cellblock/internal/tenants"
	"github.com/cellblock/cellblock/kernels"
)

// Ended executions stay in memory within these bounds, which are for the whole
// gateway. After that they are read from the history.
const (
	maxKept      = 1024
	maxKeptBytes = 64 << 20
	maxKeptAge   = 15 * time.Minute
	// maxKeys is how many idempotency keys a session remembers.
	maxKeys = 4096
)

// A ledger is what the service knows of one session's executions.
type ledger struct {
	kernel *kernels.Kernel
	// claiming is held from looking a key up to noting it, and guards isSeeded.
	claiming sync.Mutex
	isSeeded bool

	executions map[string]*Execution
	claims     map[string]claim
	claimOrder []string
}

// A claim is a used key, under the id that follows from it.
type claim struct {
	digest [sha256.Size]byte // zero if it was read from the history
	number uint64            // 0 until it has ended
}

func (s *Service) ledgerOf(k *kernels.Kernel) *ledger {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.ledgers[k]
	if l == nil {
		l = &ledger{kernel: k, executions: map[string]*Execution{}, claims: map[string]claim{}}
		s.ledgers[k] = l
		k.AfterClose(func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			for _, e := range l.executions {
				s.forget(e)
			}
			delete(s.ledgers, k)
		})
	}
	return l
}

func (s *Service) add(l *ledger, e *Execution, r Request) {
	var c claim
	if r.Key != "" {
		c.digest = r.digest()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if l.executions[e.id] = e; r.Key != "" {
		l.claim(e.id, c)
	}
}

func (l *ledger) claim(id string, c claim) {
	if _, known := l.claims[id]; !known {
		l.claimOrder = append(l.claimOrder, id)
	}
	if l.claims[id] = c; len(l.claimOrder) > maxKeys {
		delete(l.claims, l.claimOrder[0])
		l.claimOrder = l.claimOrder[1:]
	}
}

// retire starts the countdown of an execution that has ended.
func (s *Service) retire(l *ledger, e *Execution) {
	size := e.events.bytes + 1024
	if e.result != nil {
		size += e.result.size()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ledgers[e.kernel] != l || l.executions[e.id] != e {
		return
	}
	if c, isKeyed := l.claims[e.id]; isKeyed && e.result != nil {
		c.number = e.result.Number
		l.claims[e.id] = c
	}
	e.place, e.keptBytes, e.keptSince = s.ended.PushBack(e), size, time.Now()
	s.keptBytes += size
	s.trim(e.keptSince)
}

func (s *Service) trim(now time.Time) {
	for s.ended.Len() > 0 {
		oldest := s.ended.Front().Value.(*Execution)
		if s.ended.Len() <= maxKept && s.keptBytes <= maxKeptBytes && now.Sub(oldest.keptSince) < maxKeptAge {
			break
		}
		s.forget(oldest)
	}
	if s.expiry == nil && s.ended.Len() > 0 {
		s.expiry = time.AfterFunc(time.Minute, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.expiry = nil
			s.trim(time.Now())
		})
	}
}

func (s *Service) forget(e *Execution) {
	if l := s.ledgers[e.kernel]; l != nil && l.executions[e.id] == e {
		delete(l.executions, e.id)
	}
	if e.place != nil {
		s.ended.Remove(e.place)
		e.place, s.keptBytes = nil, s.keptBytes-e.keptBytes
	}
}

func (s *Service) lookUp(l *ledger, id string) (*Execution, claim) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return l.executions[id], l.claims[id]
}

// retried returns the execution that a key has started, or nil if none ran.
func (s *Service) retried(ctx context.Context, l *ledger, id string, r Request) (*Execution, error) {
	if err := s.seed(ctx, l); err != nil {
		return nil, err
	}
	e, c := s.lookUp(l, id)
	if e != nil && e.running() == nil && e.err != nil {
		return nil, nil
	}
	if e == nil {
		if c.number == 0 {
			return nil, nil
		}
		e = s.fromHistory(l.kernel, id, c.number, r.OutputBytes)
	}
	isSame := c.digest == r.digest()
	if c.digest == [sha256.Size]byte{} && c.number != 0 {
		stored, err := s.kernels.Book().Execution(ctx, l.kernel.View().Record, c.number)
		if err != nil {
			return nil, err
		}
		isSame = stored.Erased || stored.Lost || stored.Code == r.Code
	}
	if !isSame {
		return nil, kernels.Refuse(kernels.ErrConflict, "the idempotency key %.80q was used for another request, execution %s", r.Key, id)
	}
	return e, nil
}

// Find returns an execution by its id, from memory or else from the history.
func (s *Service) Find(ctx context.Context, k *kernels.Kernel, id string) (*Execution, error) {
	e, c := s.lookUp(s.ledgerOf(k), id)
	if e != nil {
		return e, nil
	}
	if c.number == 0 {
		if err := s.searchHistory(ctx, k, func(other string, number uint64) bool {
			if other == id {
				c.number = number
			}
			return other != id
		}); err != nil {
			return nil, err
		}
	}
	if c.number == 0 {
		return nil, kernels.Refuse(kernels.ErrNotFound, "none of the session's last %d executions has the id %.80q", maxKeys, id)
	}
	return s.fromHistory(k, id, c.number, DefaultOutputBytes), nil
}

// Erase removes an ended execution's code, outputs and previews of variables from
// the history, and from memory.
func (s *Service) Erase(ctx context.Context, k *kernels.Kernel, number uint64) error {
	record := k.View().Record
	if number == 0 || number > record.Timeline.Last {
		return kernels.Refuse(kernels.ErrNotFound, "the session has no execution %d", number)
	}
	if slices.Contains(record.RunningNumbers(), number) {
		return kernels.Refuse(kernels.ErrConflict, "execution %d is still running; cancel it, and then erase it", number)
	}
	// The previews go first, so that the journal, which Erase trims, keeps no old ones.
	if err := k.ErasePreviews(ctx, number); err != nil {
		return err
	}
	if err := s.kernels.Book().Erase(ctx, k.View().Record, number); err != nil {
		return err
	}
	s.kernels.Audit().Record(audit.Event{Type: audit.Erasure, Session: k.ID(), Tenant: record.Tenant, Token: tenants.TokenName(ctx), Execution: number})
	stub, err := s.kernels.Book().Execution(ctx, record, number)
	if err != nil {
		return err
	}
	l := s.ledgerOf(k)
	s.mu.Lock()
	defer s.mu.Unlock()
	if c, isKeyed := l.claims[stub.ID]; isKeyed {
		l.claims[stub.ID] = claim{c.digest, number}
	}
	if e := l.executions[stub.ID]; e != nil {
		s.forget(e)
	}
	return nil
}
