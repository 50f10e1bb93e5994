package agent

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/cellblock/cellblock/internal/tenants"
	"github.com/cellblock/cellblock/kernels"
)

// Ended executions stay in memory within these bounds, which are for the whole
// gateway. After that they are read from the history.
const (
	maxKept      = 1024
	maxKeptBytes = 64 << 20
	maxKeptAge   = 15 * time.Minute
)

// register adds an execution, unless one follows the same cell already. It returns the one to use.
func (s *Service) register(e *Execution) *Execution {
	s.mu.Lock()
	defer s.mu.Unlock()
	k := e.kernel
	if s.executions[k] == nil {
		s.executions[k] = map[string]*Execution{}
		k.AfterClose(func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			for _, e := range s.executions[k] {
				s.forget(e)
			}
			delete(s.executions, k)
		})
	}
	// A key's id is used again after a refusal.
	if other := s.executions[k][e.id]; other != nil && other.answered == e.answered {
		return other
	} else if other != nil {
		s.forget(other)
	}
	s.executions[k][e.id] = e
	return e
}

// retire starts the countdown of an execution that has ended.
func (s *Service) retire(e *Execution) {
	size := e.events.bytes + 1024
	if e.result != nil {
		size += e.result.size()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.executions[e.kernel][e.id] != e {
		return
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
	if s.executions[e.kernel][e.id] == e {
		delete(s.executions[e.kernel], e.id)
	}
	if e.place != nil {
		s.ended.Remove(e.place)
		e.place, s.keptBytes = nil, s.keptBytes-e.keptBytes
	}
}

func (s *Service) lookUp(k *kernels.Kernel, id string) *Execution {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.executions[k][id]
}

// Find returns any client's execution by its id, from memory or else from the history.
func (s *Service) Find(ctx context.Context, k *kernels.Kernel, id string) (*Execution, error) {
	if e := s.lookUp(k, id); e != nil {
		return e.begun(), nil
	}
	w, err := k.Find(ctx, id)
	if err != nil {
		return nil, err
	}
	view := w.View()
	return s.follow(k, w, Request{Code: view.Code, Timeout: view.Timeout, OutputBytes: view.OutputBytes}), nil
}

// Erase is Kernel.Erase, and drops the result that is kept here too.
func (s *Service) Erase(ctx context.Context, k *kernels.Kernel, number uint64) error {
	if err := k.Erase(ctx, number, tenants.TokenName(ctx)); err != nil {
		return err
	}
	s.mu.Lock()
	kept := slices.Collect(maps.Values(s.executions[k]))
	s.mu.Unlock()
	kept = slices.DeleteFunc(kept, func(e *Execution) bool { return e.number() != number })
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range kept {
		s.forget(e)
	}
	return nil
}
