package abi

const (
	// NextListen is an option of prctl for process 1. It returns a process that has begun to listen on
	// a TCP port, as pid<<16 | port, or 0 once it has returned them all.
	NextListen = 0x43420020
	// HasPort is another, with a pid and a port. It returns 1 if that process has a socket on that
	// port, which /proc tells only the process's own user.
	HasPort = 0x43420021
	// ListenSignal tells process 1 that NextListen has more. It is SIGWINCH, which ends no process.
	ListenSignal = 28
	// FirstEphemeralPort is the least that gVisor chooses for a program. NextListen leaves such ports
	// out, since libraries listen on them for their own ends.
	FirstEphemeralPort = 16000
)
