package abi

// The ids of a sandbox, as the Sentry and the gofer count them.
const (
	// UserID is the uid and gid of the session's user.
	UserID = 1000
	// HostIDs is added to the ids of a host folder's other owners. No account reaches so high.
	HostIDs = 1 << 30
	// GuestID is the guest's real uid and gid, and the owner of its folders.
	GuestID = 1<<31 - 1
)

// Options of prctl.
const (
	// StandApart is called by each thread of process 1, before it starts any other. From then on, its
	// children leave it behind when they call setuid. The argument is 1 in a sandbox with host folders.
	StandApart = 0x43420101
	// OfferRoot gives process 1 a ticket, which no checkpoint keeps. TakeRoot makes a thread root for one.
	OfferRoot = 0x43420102
	TakeRoot  = 0x43420103
)
