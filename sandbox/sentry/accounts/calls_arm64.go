package accounts

import "golang.org/x/sys/unix"

var (
	forkCalls       = []uintptr{unix.SYS_CLONE, unix.SYS_CLONE3}
	olderOwnerCalls map[uintptr]placeArguments
	olderModeCalls  map[uintptr]int
)
