// Package sudo is the guest's program under that name. It has no setuid bit: it asks the guest, which
// asks the gateway, and the Sentry then makes it root. It becomes its command, so the terminal, the
// pipes, the limits and the exit code are the command's own. It is the server's own package.
package sudo

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/sandbox/sentry/abi"
)

// Socket is where the guest answers each connection with a Grant.
const Socket = "/.cellblock/sudo"

// A Grant has a ticket for abi.TakeRoot, or says why not.
type Grant struct {
	Ticket  uint64 `json:"ticket,omitempty"`
	Refusal string `json:"refusal,omitempty"`
}

const usage = `usage: sudo [-bEHnPS] [-u user] [-g group] [-D folder] [VAR=value] [-i | -s] [command [argument ...]]
       sudo -l | -v | -k | -V`

// Main returns an exit code, unless it has become the command.
func Main(args []string) int {
	o, err := parse(args)
	hasCommand := len(o.command) > 0 || o.isLogin || o.isShell
	switch {
	case err != nil:
		err = fmt.Errorf("%w\n%s", err, usage)
	case o.wantsHelp:
		_, err = fmt.Println(usage)
	case o.isVersion:
		_, err = fmt.Println("Cellblock's sudo")
	case hasCommand || o.lists || o.validates:
		err = o.run()
	case !o.forgets:
		err = errors.New(usage)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "sudo:", err)
		return 1
	}
	return 0
}

func (o options) run() error {
	runtime.LockOSThread() // credentials are a thread's, and this one's pass through exec
	caller, err := findAccount("#"+strconv.Itoa(os.Getuid()), "")
	if err != nil {
		return err
	}
	if o.user == "" && o.group != "" {
		o.user = caller.name
	}
	target, err := findAccount(cmp.Or(o.user, "root"), o.group)
	if o.keepsGroups && err == nil {
		target.groups, err = os.Getgroups()
	}
	if err == nil && os.Geteuid() != 0 {
		err = takeRoot(caller)
	}
	if err != nil || o.validates {
		return err
	}
	env := o.environment(os.Environ(), caller, target)
	if o.lists && len(o.command) == 0 {
		_, err := fmt.Printf("User %s may run the following commands:\n    (ALL : ALL) NOPASSWD: ALL\n", caller.name)
		return err
	}
	if err := target.assume(); err != nil {
		return err
	}
	return o.start(target, env)
}

func takeRoot(caller account) error {
	for range 3 { // a ticket doesn't outlast a sleep
		conn, err := net.Dial("unix", Socket)
		if errors.Is(err, fs.ErrPermission) {
			return fmt.Errorf("%s may not use sudo; only user and root may", caller.name)
		} else if err != nil {
			return err
		}
		var grant Grant
		if err := errors.Join(link.ReadJSON(conn, &grant), conn.Close()); err != nil {
			return err
		}
		if grant.Refusal != "" {
			return errors.New(grant.Refusal)
		}
		if unix.Prctl(abi.TakeRoot, uintptr(grant.Ticket), 0, 0, 0) == nil {
			return nil
		}
	}
	return errors.New("the sandbox did not let this process become root")
}

// assume changes the calling thread alone, since the others are not root.
func (a account) assume() error {
	groups := make([]uint32, len(a.groups), len(a.groups)+1)
	for i, gid := range a.groups {
		groups[i] = uint32(gid)
	}
	_, _, errno := unix.RawSyscall(unix.SYS_SETGROUPS, uintptr(len(groups)), uintptr(unsafe.Pointer(unsafe.SliceData(groups))), 0)
	for _, call := range [][2]uintptr{{unix.SYS_SETRESGID, uintptr(a.gid)}, {unix.SYS_SETRESUID, uintptr(a.uid)}} {
		if errno == 0 {
			_, _, errno = unix.RawSyscall(call[0], call[1], call[1], call[1])
		}
	}
	if errno != 0 {
		return fmt.Errorf("become %s: %w", a.name, errno)
	}
	return nil
}

func (o options) start(target account, env map[string]string) error {
	argv, name := o.command, ""
	if o.isLogin || o.isShell {
		if argv = []string{cmp.Or(os.Getenv("SHELL"), target.shell)}; o.isLogin {
			argv[0], name = target.shell, "-"+filepath.Base(target.shell)
			_ = os.Chdir(target.home) // as after any login, it may be missing
		}
		if len(o.command) > 0 {
			argv = append(argv, "-c", forShell(o.command))
		}
	}
	if err := os.Chdir(cmp.Or(o.dir, ".")); err != nil && o.dir != "" {
		return err
	}
	_ = os.Setenv("PATH", env["PATH"]) // it came from an environment
	program, err := exec.LookPath(argv[0])
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s: command not found", argv[0])
	} else if err != nil {
		return err
	}
	argv[0] = cmp.Or(name, argv[0])
	if o.lists {
		_, err := fmt.Println(program)
		return err
	}
	var variables []string
	for name, value := range env {
		variables = append(variables, name+"="+value)
	}
	become := func(program string, argv []string) error { return syscall.Exec(program, argv, variables) }
	if o.isBackground {
		become = func(program string, argv []string) error {
			_, err := syscall.ForkExec(program, argv, &syscall.ProcAttr{Env: variables, Files: []uintptr{0, 1, 2}, Sys: &syscall.SysProcAttr{Setpgid: true}})
			return err
		}
	}
	if err = become(program, argv); errors.Is(err, syscall.ENOEXEC) { // a script with no #! line
		err = become("/bin/sh", append([]string{"sh", program}, argv[1:]...))
	}
	if err != nil {
		return fmt.Errorf("unable to execute %s: %w", program, err)
	}
	return nil
}
