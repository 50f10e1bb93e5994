// Package abi names the calls that programs in a sandbox make to Cellblock's Sentry.
// It imports nothing, so that the guest can use it. The kernel's headroom.py repeats
// the numbers that it needs.
package abi

// MemorySignal goes to a process that holds memory back and handles this signal, when it
// grows past its RLIMIT_RSS in memory that it had been granted before.
const MemorySignal = 62

// Options of prctl.
const (
	// HoldBackMemory lowers the caller's RLIMIT_RSS, so that even small allocations are
	// refused while there is still room to report that. It says how full the memory is.
	HoldBackMemory = 0x43420001
	// MemoryVictim returns the last process that was killed for memory in the Unix
	// session that its argument names, or 0. Process 1 gets SIGUSR1 at each such kill.
	MemoryVictim = 0x43420002
)

// What HoldBackMemory returns, if not 0.
const (
	HalfFull   = 1
	NearlyFull = 2
)
