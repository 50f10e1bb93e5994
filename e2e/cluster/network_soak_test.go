//go:build soak

package cluster_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness/clustertest"
)

// The test runs in a network namespace of its own, which has a bridge, the servers
// and the clients. Each node is in another. Nothing touches the machine's network.
const (
	subnet     = "198.18.0."
	serverHost = subnet + "1"
	insideMark = "CELLBLOCK_TEST_INSIDE"
)

// isInside reports whether this is the run in a namespace. If not, it makes that run.
func isInside(t *testing.T) bool {
	t.Helper()
	if os.Getenv(insideMark) != "" {
		ip(t, nil, "link set lo up")
		ip(t, nil, "link add hub type bridge")
		ip(t, nil, "addr add %s254/24 dev hub", subnet) // the clients' address
		ip(t, nil, "addr add %s/24 dev hub", serverHost)
		ip(t, nil, "link set hub up")
		return true
	}
	again := exec.Command(os.Args[0], fmt.Sprint("-sessions=", *sessionCount), "-test.v", "-test.timeout=1h", "-test.run=^"+t.Name()+"$")
	again.Env, again.Stdout, again.Stderr = append(os.Environ(), insideMark+"=1"), os.Stdout, os.Stderr
	again.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET}
	if err := again.Run(); errors.Is(err, syscall.EPERM) {
		t.Fatal("network namespaces need root")
	} else if err != nil {
		t.Fatal(err)
	}
	return false
}

func ip(t *testing.T, via []string, format string, args ...any) {
	t.Helper()
	command := append(append([]string{}, via...), strings.Fields("ip "+fmt.Sprintf(format, args...))...)
	if out, err := exec.Command(command[0], command[1:]...).CombinedOutput(); err != nil {
		t.Fatalf("%v: %v: %s (Debian's package is iproute2)", command, err, out)
	}
}

func newSites(t *testing.T, count int) (sites []clustertest.Site) {
	t.Helper()
	for i := range count {
		holder := exec.Command("sleep", "infinity")
		holder.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
		if err := holder.Start(); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _, _ = holder.Process.Kill(), holder.Wait() })
		at := clustertest.Site{Host: fmt.Sprint(subnet, 11+i), Via: []string{"nsenter", "--net", "--target", fmt.Sprint(holder.Process.Pid)}}
		ip(t, nil, "link add node%d type veth peer name eth0 netns %d", i, holder.Process.Pid)
		ip(t, nil, "link set node%d master hub up", i)
		ip(t, at.Via, "addr add %s/24 dev eth0", at.Host)
		ip(t, at.Via, "link set eth0 up")
		ip(t, at.Via, "link set lo up")
		sites = append(sites, at)
	}
	return sites
}

// isolate silently drops what a site sends to the servers and the other nodes.
// Clients still reach it, which is the harder case.
func isolate(t *testing.T, at clustertest.Site) (heal func()) {
	t.Helper()
	each := func(format string) {
		for _, last := range []int{1, 11, 12, 13} {
			if host := fmt.Sprint(subnet, last); host != at.Host {
				ip(t, at.Via, format, host)
			}
		}
	}
	each("neighbour replace %s lladdr 02:00:00:00:00:01 nud permanent dev eth0")
	return func() { each("neighbour delete %s dev eth0") }
}
