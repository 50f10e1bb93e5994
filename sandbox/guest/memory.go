package guest

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/sandbox/sentry/abi"
)

func memoryLimit() uint64 {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info) // it fails only for a bad address
	return info.Totalram * uint64(info.Unit)
}

// takeRefusals has the Sentry refuse this process, and its children, the large
// allocations that don't fit. Other processes are killed when they use them.
func takeRefusals() error {
	return unix.Setrlimit(unix.RLIMIT_RSS, &unix.Rlimit{Cur: memoryLimit(), Max: unix.RLIM_INFINITY})
}

// memoryVictim is the last process of a Unix session that was killed for memory, or 0.
func memoryVictim(leader int) int {
	pid, _ := unix.PrctlRetInt(abi.MemoryVictim, uintptr(leader), 0, 0, 0)
	return max(pid, 0)
}

func memoryKillText() string {
	return fmt.Sprintf("Killed: the session ran out of memory (the limit is %d MiB).", memoryLimit()>>20)
}

// reportMemoryKills tells the host of each kill but the kernel's, which its exit explains.
func (g *guest) reportMemoryKills() {
	kills := make(chan os.Signal, 1)
	signal.Notify(kills, syscall.SIGUSR1)
	go func() {
		for range kills {
			if k, err := g.runningKernel(); err == nil && memoryVictim(k.pid) != k.pid {
				g.outbox.report(link.Frame{Kind: link.KindMemoryKill})
			}
		}
	}()
}
