//go:build soak

package durable_test

import (
	"fmt"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cellblock/cellblock/e2e/harness"
	"github.com/cellblock/cellblock/internal/redistest"
)

func stop(s *subject, meanwhile func()) {
	s.g.Stop(s)
	meanwhile()
	s.g.Run(s)
}

func TestACellOutlivesARestart(t *testing.T) {
	for _, way := range []struct {
		name   string
		happen mishap
		args   func(*testing.T) []string
	}{
		{"kill", kill, func(t *testing.T) []string { return []string{"--redis", redistest.Start(t).URL()} }},
		{"stop", stop, func(*testing.T) []string { return nil }},
		{"sleep", stop, func(*testing.T) []string { return []string{"--on-stop=hibernate"} }},
	} {
		t.Run(way.name, func(t *testing.T) {
			t.Run("queue", func(t *testing.T) { queuedCellsRunInTurn(open(t, way.args(t)...), way.happen) })
			t.Run("cancel", func(t *testing.T) { aCancelHolds(open(t, way.args(t)...), way.happen) })
			t.Run("later cancel", func(t *testing.T) { aCellCanStillBeCancelled(open(t, way.args(t)...), way.happen) })
			t.Run("deadline", func(t *testing.T) { aDeadlineHolds(open(t, way.args(t)...), way.happen) })
			if way.name != "sleep" { // which waits for a restore to end
				t.Run("atomic", func(t *testing.T) { anAtomicCellIsRolledBack(open(t, way.args(t)...), way.happen) })
				t.Run("rollback", func(t *testing.T) { aRollbackIsAnswered(open(t, way.args(t)...), way.happen) })
			}
		})
	}
}

// slowToStop cleans up after an interrupt, for as long as the test says.
const slowToStop = "try: hold('running')\nfinally: hold('interrupted')"

func aCancelHolds(s *subject, happen mishap) {
	cell := s.submit(object{"code": slowToStop})
	s.awaitMark("running")
	s.post(cell+"/cancel", nil)
	s.awaitMark("interrupted")
	happen(s, func() {})
	s.release("go")
	s.expectEnd(cell, object{"status": "cancelled"})
}

func aRollbackIsAnswered(s *subject, happen mishap) {
	s.run(holdRestores + "\n%checkpoint early")
	cell := s.notebook().Execute("x = 2\n%rollback early")
	s.awaitMark("restoring")
	s.g.History(s, s.id) // as above
	happen(s, func() { s.release("go") })

	printed := s.expectOneReply(s.notebook(), cell)
	s.expect("x", "1")
	harness.Contains(s, printed, "Rolled back to checkpoint 'early'")
}

func aCellCanStillBeCancelled(s *subject, happen mishap) {
	cell := s.submit(object{"code": "hold('running')"})
	s.awaitMark("running")
	happen(s, func() {})
	s.call("POST", cell+"/cancel", nil).Expect(200, `"status":"cancelled"`)
}

const timeout = 20 * time.Second

// startLateCell's cell ends half a timeout after "go", so only a clock that starts again
// lets it succeed. awaitDeadline returns once its time is up.
func (s *subject) startLateCell() (cell string, awaitDeadline func()) {
	cell = s.submit(object{"code": fmt.Sprintf("hold('running'); time.sleep(%v)", timeout.Seconds()/2), "timeout": timeout.Seconds()})
	s.awaitMark("running")
	deadline := time.Now().Add(timeout)
	return cell, func() { time.Sleep(time.Until(deadline)) }
}

func aDeadlineHolds(s *subject, happen mishap) {
	cell, awaitDeadline := s.startLateCell()
	happen(s, awaitDeadline)
	s.release("go")
	s.expectEnd(cell, object{"status": "timeout"})
}

func TestACellInCheckpointIsAnsweredAfterAKill(t *testing.T) {
	s := open(t)
	s.run("ballast = os.urandom(200 << 20)") // for a snapshot that takes a while
	earlier := len(s.g.Entries("snapshots"))
	cell := s.notebook().Execute("x = 2\n%checkpoint late")
	harness.Eventually(t, "the snapshot is being written", func() bool {
		written, _ := filepath.Glob(s.g.DataDir + "/snapshots/.scratch/*/plain")
		if len(s.g.Entries("snapshots")) > earlier {
			t.Fatal("the snapshot was complete before the gateway could be killed")
		}
		return len(written) > 0
	})
	s.g.History(t, s.id) // a read waits for the store, so the cell's end is not simply heard again
	kill(s, func() {})

	printed := s.expectOneReply(s.notebook(), cell)
	var listed struct{ Checkpoints []struct{ Name string } }
	if s.call("GET", "/checkpoints", nil).Expect(200).Into(&listed); fmt.Sprint(listed.Checkpoints) != "[{late}]" {
		t.Fatalf("the checkpoints are %v", listed.Checkpoints)
	}
	harness.Contains(t, printed, "Saved checkpoint 'late'")
	s.run("x = 3\n%rollback late")
	s.expect("x", "2")
}

func TestAKernelThatDiesAsItFallsAsleepKeepsItsCheckpoint(t *testing.T) {
	s := open(t)
	s.run("%checkpoint")
	// The kernel dies once it has said that it is ready for the snapshot. Its watcher outlives it.
	s.run(`import subprocess, threading
x = 2
def die_soon():
    hold('tidying')
    threading.Timer(.5, os._exit, [1]).start()
before('tidy', die_soon)
watcher = subprocess.Popen('trap "" TERM HUP; cat; echo >/workspace/dead', shell=True, stdin=subprocess.PIPE, start_new_session=True)`)
	slept := s.post("/hibernate", nil)
	s.awaitMark("tidying")
	resume := freeze(t, s.g.PID())
	s.release("go")
	s.awaitMark("dead")
	resume()

	t.Logf("the hibernation answered %d", (<-slept).Status)
	// The first cell may be told of the death.
	t.Logf("the next cell: %.900s", s.call("POST", "/execute", object{"code": "pass", "timeout": 600}).Body)
	s.expect("globals().get('x')", "1")
}

// freeze stops a process of the test's until resume, or the test's end.
func freeze(t *testing.T, pid int) (resume func()) {
	if err := syscall.Kill(pid, syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	resume = func() { _ = syscall.Kill(pid, syscall.SIGCONT) } // it may have been killed
	t.Cleanup(resume)
	return resume
}

func TestForksAreAllOrNoneAfterAKill(t *testing.T) {
	const forks = 3
	s := open(t)
	s.run(`def hold_all_but_one():
    try: os.mkdir('/workspace/first'); mark('restoring')
    except FileExistsError: hold('restoring')
before('renew', hold_all_but_one)`)
	sessions := func() int {
		var listed struct{ Sessions []object }
		s.g.Call(t, "GET", "/v1/sessions", nil).Expect(200).Into(&listed)
		return len(listed.Sessions)
	}
	s.post("/fork", object{"count": forks})
	harness.Eventually(t, "all are being restored", func() bool { return s.marks("restoring") == forks })
	// A gateway that is right shows no sign that the first is ready.
	enough := time.Now().Add(5 * time.Second)
	harness.Eventually(t, "the first fork is ready", func() bool { return sessions() > 1 || time.Now().After(enough) })
	kill(s, func() { s.release("go") })

	count := sessions()
	if count != 1 && count != 1+forks {
		t.Errorf("%d of %d forks live on", count-1, forks)
	}
	harness.Eventually(t, "only sessions have sandboxes", func() bool { return len(s.g.Entries("sandboxes")) == count })
	s.expect("x", "1")
}

func TestFailedAtomicCellsDoNotGrowTheRecord(t *testing.T) {
	const batch = 20
	server := redistest.Start(t)
	store := redis.NewClient(&redis.Options{Network: "unix", Addr: server.Socket()})
	defer store.Close()
	s := open(t, "--redis", server.URL())
	sizeAfterABatch := func() int {
		for range batch {
			s.call("POST", "/execute", object{"code": "x = 0; 1 / 0", "atomic": true}).Expect(200, `"state":"rolled_back"`)
			s.run("x += 1") // so that no two undone cells are neighbours
		}
		s.g.History(t, s.id)
		record, err := store.HGet(t.Context(), "cellblock:record:"+s.id, "json").Result()
		if err != nil {
			t.Fatal(err)
		}
		return len(record)
	}
	// Counters and times may take a few more digits.
	if first, second := sizeAfterABatch(), sizeAfterABatch(); second > first+4*batch {
		t.Errorf("%d more failed cells grew the record from %d to %d bytes", batch, first, second)
	}
	kill(s, func() {})
	history := s.g.History(t, s.id)
	for _, e := range history {
		if e.Undone != (e.Status == "error") {
			t.Errorf("execution %d is %s, with undone = %t", e.Number, e.Status, e.Undone)
		}
	}
	s.expect(fmt.Sprint("x, ", len(history)), fmt.Sprintf("(%d, %d)", 1+2*batch, 1+4*batch))
}
