package state_test

import (
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

func TestASessionReachesNeitherTheHostNorANeighbour(t *testing.T) {
	home, err := os.UserHomeDir()
	if err != nil {
		t.Fatal(err)
	}
	private, err := os.CreateTemp(home, "cellblock-test-")
	if err != nil {
		t.Fatal(err)
	}
	defer os.Remove(private.Name())
	defer private.Close()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()

	g, _, neighbour := harness.Open(t)
	neighbour.Run(`import socket, subprocess
for path in ("/tmp/mine", "/dev/shm/mine", "mine"): open(path, "w").close()
server = socket.create_server(("127.0.0.1", 4567)); child = subprocess.Popen(["sleep", "1000"])`)
	socket := g.Connect(t, g.Session(t, nil))
	harness.Contains(t, socket.Run("!dmesg").Stdout, "gVisor")
	socket.Run("import os, socket")
	socket.Expect(fmt.Sprintf("any(map(os.path.exists, [%q, %q, '/tmp/mine', '/dev/shm/mine', 'mine']))", private.Name(), g.DataDir), "False")
	socket.Expect(fmt.Sprintf("[socket.socket().connect_ex(('127.0.0.1', port)) != 0 for port in (4567, %d)]", listener.Addr().(*net.TCPAddr).Port), "[True, True]")
	socket.Expect("os.getuid(), os.system('pgrep -x sleep') != 0, os.access('/.cellblock/link', os.X_OK), os.access('/usr', os.W_OK)", "(1000, True, False, False)")
	harness.Contains(t, socket.Run("print(open('/proc/self/status').read())").Stdout, "CapEff:\t0000000000000000", "CapPrm:\t0000000000000000")
	if environment := socket.Run("print(os.environ, open('/proc/self/environ').read())").Stdout; strings.Contains(environment, harness.Token) {
		t.Errorf("the host's environment is in %s", environment)
	}
	socket.Expect("import multiprocessing\nwith multiprocessing.Pool(2) as pool: squares = pool.map(abs, [-1, -2])\nsquares", "[1, 2]")
}

func TestCreatingAndDeletingLeaksNothing(t *testing.T) {
	leakRounds := 6
	if harness.Soak {
		leakRounds = 200
	}
	g := harness.Start(t)
	var mu sync.Mutex
	var sandboxes []string
	round := func(t *testing.T) {
		id := g.Session(t, nil)
		socket := g.Connect(t, id)
		socket.Expect("print('x' * 70_000); 1+1", "2")
		mu.Lock()
		sandboxes = append(append(sandboxes, id), g.Entries("sandboxes")...)
		mu.Unlock()
		g.Call(t, "DELETE", "/api/kernels/"+id, nil).Expect(204)
		_ = socket.Conn.Close()
	}
	round(t)
	goroutines, descriptors := g.Metric(t, "go_goroutines"), g.Metric(t, "process_open_fds")
	t.Run("rounds", func(t *testing.T) {
		for range 2 {
			t.Run("worker", func(t *testing.T) {
				t.Parallel()
				for range leakRounds / 2 {
					round(t)
				}
			})
		}
	})
	harness.Eventually(t, "goroutines and descriptors are as they were", func() bool {
		return g.Metric(t, "go_goroutines") <= goroutines && g.Metric(t, "process_open_fds") <= descriptors
	})
	harness.Eventually(t, "no trace is left", func() bool { return len(g.Traces(sandboxes...)) == 0 })
	if left := g.Entries("snapshots"); len(left) != 1 {
		t.Errorf("besides the template there are snapshots: %v", left)
	}
}
