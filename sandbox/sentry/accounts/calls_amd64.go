package accounts

import "golang.org/x/sys/unix"

var forkCalls = []uintptr{unix.SYS_CLONE, unix.SYS_CLONE3, unix.SYS_FORK, unix.SYS_VFORK}

// These are the forms that came before the calls named "at".
var (
	olderOwnerCalls = map[uintptr]placeArguments{
		unix.SYS_OPEN:    {folder: none, path: 0, follows: unless(1, unix.O_NOFOLLOW)},
		unix.SYS_CREAT:   {folder: none, path: 0, follows: always},
		unix.SYS_CHOWN:   {folder: none, path: 0, follows: always},
		unix.SYS_LCHOWN:  {folder: none, path: 0},
		unix.SYS_MKDIR:   {folder: none, path: 0},
		unix.SYS_MKNOD:   {folder: none, path: 0},
		unix.SYS_SYMLINK: {folder: none, path: 1},
	}
	olderModeCalls = map[uintptr]int{unix.SYS_CHMOD: 1}
)
