package layers

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/platform"
	_ "gvisor.dev/gvisor/pkg/sentry/platform/platforms" // registers them
)

// A platform maps the memory file into programs. These wrappers have it map a layer where one stands for that file.

func wrapPlatforms() {
	for _, name := range platform.List() {
		inner, _ := platform.Lookup(name) // it is listed
		platform.Register(name, constructor{inner})
	}
}

type constructor struct{ platform.Constructor }

func (c constructor) New(options platform.Options) (platform.Platform, error) {
	inner, err := c.Constructor.New(options)
	if err != nil {
		return nil, err
	}
	if clock, isAdjustable := inner.(platform.TSCAdjustablePlatform); isAdjustable {
		return &struct {
			layeredPlatform
			platform.TSCAdjustablePlatform
		}{layeredPlatform{inner}, clock}, nil
	}
	return &layeredPlatform{inner}, nil
}

type layeredPlatform struct{ platform.Platform }

func (p layeredPlatform) NewAddressSpace(options platform.AddressSpaceOptions) (platform.AddressSpace, error) {
	inner, err := p.Platform.NewAddressSpace(options)
	if err != nil {
		return nil, err
	}
	return &addressSpace{inner}, nil
}

func (p layeredPlatform) NewContext(ctx context.Context) platform.Context {
	return &thread{Context: p.Platform.NewContext(ctx)}
}

type addressSpace struct{ platform.AddressSpace }

func (s *addressSpace) MapFile(address hostarch.Addr, file memmap.File, whole memmap.FileRange, access hostarch.AccessType, precommit bool) error {
	extents := *inForce.Load()
	if len(extents) == 0 || file != memmap.File(only.kernel.MemoryFile()) {
		return s.AddressSpace.MapFile(address, file, whole, access, precommit)
	}
	for e := range extents.split(whole) {
		from, part := file, e.FileRange
		if e.layer != nil {
			from, part = e.layer, memmap.FileRange{Start: e.offset, End: e.offset + e.Length()}
		}
		if err := s.AddressSpace.MapFile(address+hostarch.Addr(e.Start-whole.Start), from, part, access, precommit); err != nil {
			return err
		}
	}
	return nil
}

// Unmap and Release come before a process lets go of any page.
func (s *addressSpace) Unmap(address hostarch.Addr, length uint64) {
	s.AddressSpace.Unmap(address, length)
	only.tally.doubt()
}

func (s *addressSpace) Release() {
	s.AddressSpace.Release()
	only.tally.doubt()
}

// A thread hands the platform its own address space, which it insists on.
type thread struct {
	platform.Context
	memory unwrapping // a field, so that a switch allocates nothing
}

type unwrapping struct{ platform.MemoryManager }

func (u *unwrapping) AddressSpace() platform.AddressSpace {
	return u.MemoryManager.AddressSpace().(*addressSpace).AddressSpace
}

func (t *thread) Switch(ctx context.Context, memory platform.MemoryManager, registers *arch.Context64, cpu int32) (*linux.SignalInfo, hostarch.AccessType, error) {
	t.memory.MemoryManager = memory
	return t.Context.Switch(ctx, &t.memory, registers, cpu)
}

func (t *thread) PullFullState(space platform.AddressSpace, registers *arch.Context64) error {
	return t.Context.PullFullState(space.(*addressSpace).AddressSpace, registers)
}
