package sandbox

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"
	points "gvisor.dev/gvisor/pkg/sentry/seccheck/points/points_go_proto"
)

const traceTextBytes = 512

// describedCalls are the watched calls whose arguments gVisor decodes.
var describedCalls = []string{"open", "openat", "creat", "chdir", "execve", "execveat", "socket", "connect", "bind"}

// numberedCalls are the watched calls of which gVisor gives only numbers.
var numberedCalls = map[uint64]string{
	unix.SYS_KILL: "kill", unix.SYS_TGKILL: "tgkill", unix.SYS_PTRACE: "ptrace", unix.SYS_MOUNT: "mount",
	unix.SYS_CHROOT: "chroot", unix.SYS_UNSHARE: "unshare", unix.SYS_SETUID: "setuid", unix.SYS_SETGID: "setgid",
	unix.SYS_SETRESUID: "setresuid", unix.SYS_UNLINKAT: "unlinkat", unix.SYS_MKDIRAT: "mkdirat",
	unix.SYS_FCHMODAT: "fchmodat", unix.SYS_FCHOWNAT: "fchownat", unix.SYS_MKNODAT: "mknodat",
}

func traceSession() map[string]any {
	var wanted []map[string]any
	add := func(name string) {
		wanted = append(wanted, map[string]any{"name": name, "context_fields": []string{"process_name"}})
	}
	add("sentry/execve")
	for _, name := range describedCalls {
		add("syscall/" + name + "/exit")
	}
	for number := range numberedCalls {
		add(fmt.Sprintf("syscall/sysno/%d/exit", number))
	}
	return map[string]any{
		"name": "Default", "points": wanted,
		"ignore_missing": true, // arm64 has no open or creat
		// Retrying slows a flood for some 30 ms, which keeps it from hiding an event while the gateway reads.
		"sinks": []map[string]any{{"name": "remote", "config": map[string]any{"endpoint": folderInRunsc + "/" + traceSocket, "retries": 10}}},
	}
}

type finishedCall interface {
	proto.Message
	GetExit() *points.Exit
	GetContextData() *points.ContextData
}

// decodeTrace reports whether an untrusted message is a program's start or a denied call.
func decodeTrace(message []byte) (TraceEvent, bool) {
	if len(message) < traceHeaderBytes || int(binary.LittleEndian.Uint16(message)) > len(message) {
		return TraceEvent{}, false
	}
	body := message[binary.LittleEndian.Uint16(message):]
	var call finishedCall
	var action string
	switch points.MessageType(binary.LittleEndian.Uint16(message[2:])) {
	case points.MessageType_MESSAGE_SENTRY_EXEC:
		var started points.ExecveInfo
		if proto.Unmarshal(body, &started) != nil || started.BinaryPath == guestInSandbox {
			return TraceEvent{}, false
		}
		return TraceEvent{Action: "exec", Path: traceText(started.BinaryPath), Detail: traceText(strings.Join(started.Argv, " "))}, true
	case points.MessageType_MESSAGE_SYSCALL_OPEN:
		call, action = new(points.Open), "open"
	case points.MessageType_MESSAGE_SYSCALL_CHDIR:
		call, action = new(points.Chdir), "chdir"
	case points.MessageType_MESSAGE_SYSCALL_EXECVE:
		call, action = new(points.Execve), "exec"
	case points.MessageType_MESSAGE_SYSCALL_SOCKET:
		call, action = new(points.Socket), "socket"
	case points.MessageType_MESSAGE_SYSCALL_CONNECT:
		call, action = new(points.Connect), "connect"
	case points.MessageType_MESSAGE_SYSCALL_BIND:
		call, action = new(points.Bind), "bind"
	case points.MessageType_MESSAGE_SYSCALL_RAW:
		call = new(points.Syscall)
	default:
		return TraceEvent{}, false
	}
	if proto.Unmarshal(body, call) != nil {
		return TraceEvent{}, false
	}
	errno := unix.Errno(call.GetExit().GetErrorno())
	if errno != unix.EPERM && errno != unix.EACCES && errno != unix.EROFS {
		return TraceEvent{}, false
	}
	event := TraceEvent{Denied: true, Action: action, Detail: traceText(unix.ErrnoName(errno) + " in " + call.GetContextData().GetProcessName())}
	switch call := call.(type) {
	case *points.Syscall:
		event.Action = cmp.Or(numberedCalls[call.Sysno], "syscall")
	case interface{ GetPathname() string }:
		event.Path = traceText(call.GetPathname())
	case interface{ GetAddress() []byte }:
		if address := call.GetAddress(); len(address) > 2 && binary.NativeEndian.Uint16(address) == unix.AF_UNIX {
			event.Path = traceText(unix.ByteSliceToString(address[2:]))
		}
	}
	return event, true
}

func traceText(text string) string { return clip(text[:min(len(text), traceTextBytes)]) }
