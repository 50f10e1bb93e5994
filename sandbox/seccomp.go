package sandbox

import (
	"runtime"
	"slices"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

// seccompFilter binds every process in the sandbox. The Sentry applies it.
func seccompFilter(s Spec) *specs.LinuxSeccomp {
	// User namespaces are the one way to capabilities that no_new_privs leaves.
	// A filter can't read clone3's flags. On ENOSYS, libc falls back to clone.
	rules := []specs.LinuxSyscall{
		refuse([]string{"unshare", "clone"}, hasBits(0, unix.CLONE_NEWUSER)),
		hide("clone3"),
	}
	if s.Options.Mounts != "" {
		rules = append(rules, noSpecialFiles(s.Version)...)
	}
	if s.Options.Hardened {
		rules = append(rules, strictRules()...)
	}
	return &specs.LinuxSeccomp{DefaultAction: specs.ActAllow, Syscalls: rules}
}

// noSpecialFiles keeps setuid and setgid bits and devices out of host folders,
// where the gofer would set whatever mode it is given.
func noSpecialFiles(version int) []specs.LinuxSyscall {
	modeArgument := [][]string{1: {"fchmod"}, 2: {"fchmodat", "mknodat"}}
	opens := []string{1: "", 2: "openat"} // by the position of their flags
	if runtime.GOARCH == "amd64" {
		modeArgument[1], opens[1] = append(modeArgument[1], "chmod", "creat", "mknod"), "open"
	}
	rules := []specs.LinuxSyscall{hide("openat2"), hide("fchmodat2"), hide("io_uring_setup")}
	for position := uint(1); position <= 2; position++ {
		names := modeArgument[position]
		if version >= firstWithRoot { // the Sentry sees to these, and has another answer for root
			names = slices.DeleteFunc(names, func(name string) bool { return strings.Contains(name, "chmod") })
		}
		if len(names) == 0 {
			continue
		}
		// Character and block devices share this bit, and no other type that mknod makes has it.
		rules = append(rules, refuse(names[len(names)-1:], hasBits(position, unix.S_IFCHR)))
		for _, bit := range []uint64{unix.S_ISUID, unix.S_ISGID} {
			rules = append(rules, refuse(names, hasBits(position, bit)))
			for _, creates := range []uint64{unix.O_CREAT, unix.O_TMPFILE} {
				if opens[position] != "" {
					rules = append(rules, refuse([]string{opens[position]}, hasBits(position, creates), hasBits(position+1, bit)))
				}
			}
		}
	}
	return rules
}

func strictRules() []specs.LinuxSyscall {
	const lowHalf, socketType = 1<<32 - 1, 0xf
	return []specs.LinuxSyscall{
		refuse([]string{
			"ptrace", "process_vm_readv", "process_vm_writev", "kcmp", "perf_event_open", "userfaultfd", "bpf",
			"umount2", "pivot_root", "chroot", "setns", "unshare", "open_by_handle_at", "name_to_handle_at",
			"fsopen", "fsconfig", "fsmount", "fspick", "move_mount", "open_tree",
			"keyctl", "add_key", "request_key", "io_uring_setup", "io_uring_enter", "io_uring_register",
			"init_module", "finit_module", "delete_module", "kexec_load", "reboot", "swapon", "swapoff",
			"acct", "quotactl", "syslog", "fanotify_init",
		}),
		// The guest makes its bind mounts, then gives up the capability that they need.
		refuse([]string{"mount"}, masked(3, unix.MS_BIND, 0)),
		refuse([]string{"socket"}, masked(0, lowHalf, unix.AF_PACKET)),
		refuse([]string{"socket"}, masked(0, lowHalf, unix.AF_VSOCK)),
		refuse([]string{"socket"}, masked(0, lowHalf, unix.AF_INET), masked(1, socketType, unix.SOCK_RAW)),
		refuse([]string{"socket"}, masked(0, lowHalf, unix.AF_INET6), masked(1, socketType, unix.SOCK_RAW)),
	}
}

// refuse gives EPERM when all of the conditions hold.
func refuse(names []string, conditions ...specs.LinuxSeccompArg) specs.LinuxSyscall {
	return specs.LinuxSyscall{Names: names, Action: specs.ActErrno, Args: conditions}
}

// hide gives ENOSYS, on which libraries use an older call.
func hide(name string) specs.LinuxSyscall {
	return specs.LinuxSyscall{Names: []string{name}, Action: specs.ActErrno, ErrnoRet: new(uint(unix.ENOSYS))}
}

func hasBits(argument uint, bits uint64) specs.LinuxSeccompArg { return masked(argument, bits, bits) }

func masked(argument uint, mask, value uint64) specs.LinuxSeccompArg {
	return specs.LinuxSeccompArg{Index: argument, Op: specs.OpMaskedEqual, Value: mask, ValueTwo: value}
}
