package durable_test

import (
	"slices"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

func TestQueuedCellsOutliveAKill(t *testing.T)            { queuedCellsRunInTurn(open(t), kill) }
func TestAnAtomicCellIsRolledBackAfterAKill(t *testing.T) { anAtomicCellIsRolledBack(open(t), kill) }

func queuedCellsRunInTurn(s *subject, happen mishap) {
	socket := s.notebook()
	running := s.submit(object{"code": "log = []; hold('running'); log.append('running')"})
	s.awaitMark("running")
	keyed := func() string {
		return s.submit(object{"code": "log.append(input()); 7", "inputs": []string{"keyed"}}, "Idempotency-Key", "once")
	}
	first := keyed()
	typed := socket.Execute("log.append('notebook')")
	socket.Await(socket.Send(harness.Request("control", "kernel_info_request", object{}))) // so the gateway has the cell
	atomic := s.submit(object{"code": "log.append('atomic'); 1 / 0", "atomic": true})
	withdrawn := s.submit(object{"code": "log.append('withdrawn')"})
	last := s.submit(object{"code": "log.append('last')"})
	_ = socket.Conn.Close()

	happen(s, func() {})
	socket = s.notebook()
	s.expectQueued(first)
	if again := keyed(); again != first {
		s.Errorf("a retry is %s, and not %s", again, first)
	}
	s.call("POST", withdrawn+"/cancel", nil)
	s.release("go")

	s.expectEnd(running, object{"status": "ok"})
	s.expectEnd(first, object{"status": "ok", "result": "7"})
	s.expectEnd(atomic, object{"status": "error", "state": "rolled_back"})
	s.expectEnd(withdrawn, object{"status": "cancelled"})
	s.expectEnd(last, object{"status": "ok"})
	s.expectOneReply(socket, typed)
	s.expect("log", "['running', 'keyed', 'notebook', 'last']")
	var kept []string
	for _, e := range s.g.History(s, s.id) {
		kept = append(kept, "/executions/"+e.ID)
	}
	for _, cell := range []string{running, first, atomic, withdrawn, last} {
		if at := slices.Index(kept, cell); at < 0 || slices.Contains(kept[at+1:], cell) {
			s.Errorf("the history does not have %s once", cell)
		}
	}
}

func (s *subject) expectQueued(cell string) {
	s.Helper()
	if response := s.call("GET", cell, nil); response.Object()["status"] != "queued" {
		s.Errorf("a cell that waits is not queued: %d %.600s", response.Status, response.Body)
	}
}

func anAtomicCellIsRolledBack(s *subject, happen mishap) {
	s.run(holdRestores)
	cell := s.submit(object{"code": "x = 2; open('/tmp/effect', 'w').close(); mark('ran'); 1 / 0", "atomic": true})
	s.awaitMark("restoring")
	s.g.History(s, s.id) // a read waits for the store, so the failure is not simply heard again
	happen(s, func() { s.release("go") })

	s.expectEnd(cell, object{"status": "error", "state": "rolled_back"})
	s.expect("x, os.path.exists('/tmp/effect')", "(1, False)")
	if undone, runs := s.g.History(s, s.id)[2].Undone, s.marks("ran"); !undone || runs != 1 {
		s.Errorf("it ran %d times, and the history has undone = %t", runs, undone)
	}
}
