package snapshots_test

import (
	"slices"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

// withUndo starts a gateway that takes undo steps, and no other automatic checkpoint.
func withUndo(t *testing.T) (*harness.Gateway, string, *harness.Socket) {
	g := harness.Start(t, "--auto-checkpoint-after=1h")
	id := g.Session(t, nil)
	return g, id, g.Connect(t, id)
}

// runAndSave runs a cell, and waits until its undo step is on disk.
func runAndSave(t *testing.T, g *harness.Gateway, id string, socket *harness.Socket, code string) {
	t.Helper()
	socket.Run(code)
	harness.Eventually(t, "the cell has its step", func() bool {
		described := g.Call(t, "GET", "/v1/sessions/"+id, nil).Object()
		saved, _ := described["last_saved"].(object)
		return saved["execution"] == described["executions"]
	})
}

func TestUndoAndRedoMoveMemoryFilesAndProcesses(t *testing.T) {
	g, id, socket := withUndo(t)
	const state = "list(df), open('f').read(), child.poll()"
	runAndSave(t, g, id, socket, "import pandas, subprocess\ndf = pandas.DataFrame({'a': range(5_000_000), 'b': 1})\nopen('f', 'w').write('old')\nchild = subprocess.Popen(['sleep', '1000'])")
	socket.Run("del df['b']; open('f', 'w').write('new'); child.kill(); child.wait()")

	harness.Contains(t, socket.Run("%undo").Stdout, "Took back 1 cell:", "In [2]: del df['b']", "shared workspace and the network")
	harness.Contains(t, socket.Run("%redo").Stdout, "Brought back 1 cell:", "In [2]: del df['b']")
	socket.Expect(state, "(['a'], 'new', -9)")
	harness.Contains(t, socket.Run("%undo 2").Stdout, "Took back 2 cells:")
	socket.Expect(state, "(['a', 'b'], 'old', None)")
	harness.Contains(t, socket.Try("%redo").Error, "nothing to redo")
	if got := undone(g.History(t, id)); got != ".xxxxx.." {
		t.Errorf("the history is marked %s", got)
	}

	g.Call(t, "POST", "/v1/sessions/"+id+"/hibernate", nil).Expect(200)
	g.Kill()
	g.Run(t)
	socket = g.Connect(t, id)
	socket.Run("%undo 2")
	socket.Expect("'df' in dir(), __import__('os').path.exists('f')", "(False, False)")
}

func TestAnAtomicCellUsesTheStepOnlyIfNothingCanHaveChanged(t *testing.T) {
	g, id, socket := withUndo(t)
	failAtomically := func() {
		t.Helper()
		g.Call(t, "POST", "/v1/sessions/"+id+"/execute", object{"code": "x = 'lost'; 1 / 0", "atomic": true}).Expect(200, "rolled_back")
	}
	runAndSave(t, g, id, socket, "x = 'kept'")
	known := g.Entries("snapshots")
	if failAtomically(); len(newSnapshots(g, known)) > 0 {
		t.Errorf("it took the snapshots %v", newSnapshots(g, known))
	}

	// Each of these works after its step, with too little CPU to be seen from outside.
	for _, code := range []string{
		"import threading; threading.Thread(target=lambda: (time.sleep(2), open('late', 'w').close())).start()",
		"import subprocess; subprocess.Popen('sleep 2; touch late', shell=True)",
	} {
		runAndSave(t, g, id, socket, "import os, time; os.path.exists('late') and os.remove('late')\n"+code)
		known = g.Entries("snapshots")
		if failAtomically(); len(newSnapshots(g, known)) == 0 {
			t.Errorf("it took no snapshot after %s", code)
		}
		socket.Expect("while not os.path.exists('late'): time.sleep(0.05)\nx", "'kept'")
	}
}

func newSnapshots(g *harness.Gateway, known []string) []string {
	return slices.DeleteFunc(g.Entries("snapshots"), func(name string) bool { return slices.Contains(known, name) })
}
