package layers

import (
	"cmp"
	"encoding/binary"
	"errors"
	"runtime/debug"
	"slices"

	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/unet"
	"gvisor.dev/gvisor/pkg/urpc"

	"github.com/cellblock/cellblock/sandbox/sentry/abi"
)

// Layers serves abi.FoldMethod.
type Layers struct{ set *set }

// FoldArguments come with one socket.
type FoldArguments struct {
	urpc.FilePayload
	abi.Fold
}

// Fold stops every task while it runs. If it fails, nothing has moved.
func (l *Layers) Fold(arguments *FoldArguments, result *abi.Folded) error {
	if len(arguments.Files) != 1 {
		return errors.New("a fold takes one socket")
	}
	gateway, err := borrowSocket(int(arguments.Files[0].Fd()))
	if err != nil {
		return err
	}
	defer gateway.Close()

	if arguments.Trims {
		defer debug.FreeOSMemory()
	}
	s := l.set
	s.savingLock().Lock()
	defer s.savingLock().Unlock()
	if err := s.memory().AwaitLoadAll(); err != nil {
		return err
	}
	s.kernel.Pause()
	defer s.kernel.Unpause()
	s.releaseUnused()
	spaces := spacesOf(s.kernel)
	p, err := s.plan(spaces, arguments.Fold)
	if err == nil {
		err = s.send(p, gateway)
	}
	if err != nil {
		return err
	}
	if !p.IsCopy {
		s.apply(p, spaces)
	}
	*result = abi.Folded{Live: s.closeUnused(), UnfoldedBytes: s.unfoldedBytes(), HasMore: p.hasEnough() && !p.isFull() && !p.IsCopy}
	return nil
}

func (s *set) plan(spaces []space, f abi.Fold) (*plan, error) {
	extents := *inForce.Load()
	isLeaving := func(l *layer) bool { return slices.Contains(f.Rewrite, l.id) }
	p := &plan{Fold: f, old: slices.DeleteFunc(slices.Clone(s.layers), isLeaving), room: maxExtents - len(extents), next: &layer{isKept: f.IsCopy}}
	for _, l := range s.layers {
		l.isKept = l.isKept && !isLeaving(l)
	}
	var own, leaving []piece
	for _, whole := range distinctPieces(spaces) {
		for e := range extents.split(whole.FileRange) {
			if e.layer == nil {
				own = append(own, whole.within(e.FileRange))
			} else if isLeaving(e.layer) {
				leaving = append(leaving, whole.within(e.FileRange))
			}
		}
	}
	consider := func(whole piece, mustMove bool) error {
		return s.memory().each(whole.FileRange, func(part memmap.FileRange, pages []byte) error {
			p.consider(whole.within(part), pages, mustMove)
			return nil
		})
	}
	var err error
	for _, whole := range leaving {
		p.room++ // it has an extent already
		err = errors.Join(err, consider(whole, true))
	}
	isRewriting := p.next.size > 0
	var seekErr error
	for whole := range s.memory().written(own, &seekErr) {
		if err = errors.Join(err, consider(whole, false)); p.hasEnough() || p.isFull() {
			break
		}
	}
	if p.next.size < f.LeastLayerBytes && !isRewriting {
		p.moved, p.next.size = nil, 0
	}
	return p, errors.Join(err, seekErr)
}

// distinctPieces are in the order of the memory file, and have once what a fork left several processes with.
func distinctPieces(spaces []space) (distinct []piece) {
	var all []piece
	for _, s := range spaces {
		if !s.hasPinned() {
			all = append(all, s.pieces()...)
		}
	}
	slices.SortFunc(all, func(a, b piece) int { return cmp.Compare(a.Start, b.Start) })
	var end uint64
	for _, p := range all {
		if p.End > end {
			distinct, end = append(distinct, p.within(memmap.FileRange{Start: end, End: p.End})), p.End
		}
	}
	return distinct
}

// send has the gateway write the new layer, since a sandbox that could write one could change its forks' memory.
func (s *set) send(p *plan, gateway *unet.Socket) error {
	write := func(_ memmap.FileRange, data []byte) error {
		for len(data) > 0 {
			n, err := gateway.Write(data)
			if err != nil {
				return err
			}
			data = data[n:]
		}
		return nil
	}
	if err := write(memmap.FileRange{}, binary.LittleEndian.AppendUint64(nil, p.next.size)); err != nil || p.next.size == 0 {
		return err
	}
	for _, e := range p.moved {
		if err := s.memory().each(e.FileRange, write); err != nil {
			return err
		}
	}
	id, fd, err := receiveLayer(gateway)
	if err != nil {
		return err
	}
	p.next.id = id
	if err := p.next.open(fd); err != nil {
		return err
	}
	slices.SortFunc(p.next.origins, func(a, b origin) int { return cmp.Compare(a.Address, b.Address) })
	s.layers = append(s.layers, p.next)
	return nil
}

// apply frees the memory file's pages only once nothing maps them.
func (s *set) apply(p *plan, spaces []space) {
	memory, before, changed := s.memory(), *inForce.Load(), table{}.with(slices.Concat(p.matched, p.moved))
	for _, e := range changed {
		for part := range before.split(e.FileRange) {
			if part.layer == nil {
				memory.IncRef(part.FileRange, 0)
			}
		}
		memory.mustShow(e)
	}
	inForce.Store(new(before.with(changed)))
	ranges := changed.joined()
	for _, space := range spaces {
		for _, whole := range space.pieces() {
			for e := range ranges.split(whole.FileRange) {
				if e.layer != nil {
					space.protect(whole.within(e.FileRange))
				}
			}
		}
	}
	for _, e := range slices.Concat(ranges, p.cleared) {
		memory.Decommit(e.FileRange)
	}
}

// closeUnused gives the bytes in use of each layer that is left.
func (s *set) closeUnused() map[string]uint64 {
	live := s.liveBytes()
	s.layers = slices.DeleteFunc(s.layers, func(l *layer) bool {
		bytes, isMapped := live[l.id]
		if isMapped || l.isKept {
			live[l.id] = bytes
			return false
		}
		_ = l.close() // nothing more could be done with it
		return true
	})
	s.recount()
	return live
}

func (s *set) liveBytes() map[string]uint64 {
	live := map[string]uint64{}
	for _, e := range *inForce.Load() {
		live[e.layer.id] += s.memory().inUse(e).bytes()
	}
	return live
}

// Count serves abi.CountMethod.
func (l *Layers) Count(_ *struct{}, live *map[string]uint64) error {
	l.set.savingLock().Lock()
	defer l.set.savingLock().Unlock()
	*live = l.set.liveBytes()
	return nil
}
