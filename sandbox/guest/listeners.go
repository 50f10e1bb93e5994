package guest

import (
	"bytes"
	"encoding/hex"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/cellblock/cellblock/sandbox/link"
	"github.com/cellblock/cellblock/sandbox/sentry/abi"
)

// This file finds the user's servers, and tells them from the listeners of kernels and their debuggers.

// kernelPorts is how many ports from tcpPortBase on are kept for kernels.
const kernelPorts = 100

// A listener is a TCP socket that a connection to loopback would reach.
type listener struct {
	port  uint16
	inode string
}

// parseListeners reads /proc/net/tcp or tcp6.
func parseListeners(table string) (found []listener) {
	for line := range strings.Lines(table) {
		fields := strings.Fields(line)
		if len(fields) < 10 || fields[3] != "0A" {
			continue
		}
		host, portText, _ := strings.Cut(fields[1], ":")
		raw, hostErr := hex.DecodeString(host)
		port, portErr := strconv.ParseUint(portText, 16, 16)
		for word := range slices.Chunk(raw, 4) {
			slices.Reverse(word)
		}
		address, _ := netip.AddrFromSlice(raw)
		if address = address.Unmap(); hostErr == nil && portErr == nil && (address.IsUnspecified() || slices.Contains(loopbacks, address)) {
			found = append(found, listener{uint16(port), fields[9]})
		}
	}
	return found
}

func allListeners() []listener {
	v4, _ := os.ReadFile("/proc/net/tcp") // a table that can't be read has no listeners
	v6, _ := os.ReadFile("/proc/net/tcp6")
	return parseListeners(string(v4) + string(v6))
}

// ofKernels has what kernels listened on before they ran any code.
var ofKernels struct {
	sync.Mutex
	listeners []listener
}

// noteKernelListeners is for a kernel that has just started, and leads a Unix session.
func noteKernelListeners(leader int) {
	all := allListeners()
	if len(all) == 0 {
		return
	}
	processes := processesWhere(func(pid int) bool { _, session := familyOf(pid); return session == leader })
	ofKernels.Lock()
	defer ofKernels.Unlock()
	ofKernels.listeners = slices.DeleteFunc(all, func(l listener) bool {
		return !anyHasPort(processes, l.port) && !slices.Contains(ofKernels.listeners, l)
	})
}

func kernelListeners() []listener {
	ofKernels.Lock()
	defer ofKernels.Unlock()
	return ofKernels.listeners
}

func isKernelPort(port uint16) bool { return port >= tcpPortBase && port < tcpPortBase+kernelPorts }

// mayBeInternal spares the usual ports a look at /proc.
func mayBeInternal(port uint16) bool {
	return isKernelPort(port) || port >= abi.FirstEphemeralPort || slices.ContainsFunc(kernelListeners(), func(l listener) bool { return l.port == port })
}

// userPorts leaves out a port on which anything internal listens, whatever else does.
func userPorts() []uint16 {
	ports, own, all := map[uint16]bool{}, kernelListeners(), allListeners()
	for _, l := range all {
		ports[l.port] = true
	}
	debugger := sync.OnceValues(findDebuggers)
	for _, l := range all {
		if isKernelPort(l.port) || slices.Contains(own, l) {
			delete(ports, l.port)
		} else if l.port >= abi.FirstEphemeralPort { // a user who starts debugpy gives it a port such as 5678
			if adapters, awaited := debugger(); anyHasPort(adapters, l.port) || awaited[strconv.Itoa(int(l.port))] {
				delete(ports, l.port)
			}
		}
	}
	return slices.Sorted(maps.Keys(ports))[:min(len(ports), link.MaxListeners)]
}

// findDebuggers gives debugpy's adapters, and the ports on which kernels wait for those to start.
func findDebuggers() (adapters []int, awaited map[string]bool) {
	awaited = map[string]bool{}
	return processesWhere(func(pid int) bool {
		command, _ := os.ReadFile(procFile(pid, "cmdline")) // it may have ended
		_, rest, isAdapter := bytes.Cut(command, []byte("debugpy/adapter\x00--for-server\x00"))
		port, _, _ := bytes.Cut(rest, []byte{0})
		awaited[string(port)] = true
		return isAdapter
	}), awaited
}

func procFile(pid int, name string) string { return filepath.Join("/proc", strconv.Itoa(pid), name) }

func processesWhere(matches func(pid int) bool) (pids []int) {
	entries, _ := os.ReadDir("/proc") // it is always there
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && matches(pid) {
			pids = append(pids, pid)
		}
	}
	return pids
}

func anyHasPort(pids []int, port uint16) bool {
	return slices.ContainsFunc(pids, func(pid int) bool {
		has, _ := unix.PrctlRetInt(abi.HasPort, uintptr(pid), uintptr(port), 0, 0)
		return has == 1
	})
}

// familyOf gives zeros for a process that has ended.
func familyOf(pid int) (parent, session int) {
	stat, _ := os.ReadFile(procFile(pid, "stat"))
	if fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:])); len(fields) > 3 {
		parent, _ = strconv.Atoi(fields[1])
		session, _ = strconv.Atoi(fields[3])
	}
	return parent, session
}
