//go:build soak

package durable_test

import (
	"testing"
	"time"

	"github.com/cellblock/cellblock/e2e/harness"
	"github.com/cellblock/cellblock/e2e/harness/clustertest"
	"github.com/cellblock/cellblock/internal/redistest"
)

// A pair is a cluster of two nodes, with a subject whose requests go to its owner.
type pair struct {
	*subject
	cluster      *clustertest.Cluster
	redis        *redistest.Server
	s3           clustertest.S3
	owner, other *harness.Gateway
}

func openPair(t *testing.T) *pair {
	p := &pair{redis: redistest.Start(t), s3: clustertest.StartS3(t, clustertest.Loopback.Host)}
	clustertest.SpareImageUpload(t, p.s3.URL)
	p.cluster = clustertest.Start(t, p.redis.URL(), p.s3.URL, []clustertest.Site{clustertest.Loopback, clustertest.Loopback}, "--drain-grace=200ms")
	p.subject = openOn(t, p.cluster.Nodes[0], p.cluster.Workspaces)
	owner, others := p.cluster.OwnerOf(t, p.id)
	p.g, p.owner, p.other = owner, owner, others[0]
	return p
}

func (p *pair) move(s *subject, meanwhile func()) {
	p.owner.Call(s, "POST", "/v1/node/drain", nil).Expect(204)
	meanwhile()
	s.g = p.other
}

func (p *pair) awaitPause() {
	harness.Eventually(p, "the lease ends", func() bool { return p.owner.Call(p, "GET", "/readyz", nil).Status == 503 })
	clustertest.AwaitPaused(p.T, p.owner)
}

func (p *pair) awaitSession() {
	harness.Eventually(p, "the session is back", func() bool { return p.call("GET", "/history", nil).Status == 200 })
}

func (p *pair) pause(_ *subject, meanwhile func()) {
	p.redis.Stop()
	p.awaitPause()
	meanwhile()
	p.redis.Restart()
	p.awaitSession()
}

func (p *pair) killWhilePaused(s *subject, meanwhile func()) {
	p.redis.Stop()
	p.awaitPause()
	kill(s, func() {
		meanwhile()
		p.redis.Restart()
	})
	p.awaitSession()
}

func TestACellOutlivesAMove(t *testing.T) {
	t.Run("queue", func(t *testing.T) { p := openPair(t); queuedCellsRunInTurn(p.subject, p.move) })
	t.Run("cancel", func(t *testing.T) { p := openPair(t); aCancelHolds(p.subject, p.move) })
	t.Run("later cancel", func(t *testing.T) { p := openPair(t); aCellCanStillBeCancelled(p.subject, p.move) })
	t.Run("deadline", func(t *testing.T) {
		p := openPair(t)
		cell, awaitDeadline := p.startLateCell()
		time.Sleep(timeout * 3 / 4) // a clock that starts again has time for all that follows
		p.move(p.subject, awaitDeadline)
		p.release("go")
		p.expectEnd(cell, object{"status": "timeout"})
	})
}

func TestACellOutlivesAPause(t *testing.T) {
	t.Run("queue", func(t *testing.T) { p := openPair(t); queuedCellsRunInTurn(p.subject, p.pause) })
	t.Run("queue and kill", func(t *testing.T) { p := openPair(t); queuedCellsRunInTurn(p.subject, p.killWhilePaused) })
	t.Run("deadline", func(t *testing.T) { p := openPair(t); aDeadlineHolds(p.subject, p.pause) })
	t.Run("atomic", func(t *testing.T) { p := openPair(t); anAtomicCellIsRolledBack(p.subject, p.pause) })
}

func TestADeadlineThatPassesInAFailedMoveHolds(t *testing.T) {
	p := openPair(t)
	cell, awaitDeadline := p.startLateCell()
	freeze(t, p.s3.PID)
	go func() { _, _ = p.owner.Try(t, "POST", "/v1/node/drain", nil) }() // it fails, or outlasts the test
	harness.Eventually(t, "the session sleeps in mid-cell", func() bool { return len(p.owner.Entries("sandboxes")) == 0 })
	awaitDeadline()
	p.s3.Kill()
	harness.Eventually(t, "the session goes on", func() bool { return len(p.owner.Entries("sandboxes")) == 1 })
	p.release("go")
	p.expectEnd(cell, object{"status": "timeout"})
	p.owner.Kill() // a clean stop needs the bucket
	p.other.Kill()
}

func TestACrashIsAnsweredOnlyOnceItIsStored(t *testing.T) {
	p := openPair(t)
	p.call("POST", "/checkpoints", nil).Expect(201)
	crash := object{"code": "mark('ran'); os._exit(1)", "timeout": 600}
	p.redis.Stop()
	answered := p.post("/execute", crash, "Idempotency-Key", "once")
	harness.Eventually(t, "the cell is answered, or the lease ends", func() bool {
		return len(answered) > 0 || p.owner.Call(t, "GET", "/readyz", nil).Status == 503
	})
	p.owner.Kill()
	first := <-answered
	p.redis.Restart()
	p.g = p.other
	p.awaitSession()
	p.call("POST", "/execute", crash, "Idempotency-Key", "once").Expect(200, "DeadKernelError")
	if first.Status == 200 {
		t.Errorf("a cell was answered that the store lacked, and its key has run %d times", p.marks("ran"))
	}
}

func TestAQueuedCellOutlivesItsNode(t *testing.T) {
	p := openPair(t)
	p.call("POST", "/checkpoints", nil).Expect(201)
	running := p.submit(object{"code": "hold('running')"})
	p.awaitMark("running")
	queued := p.submit(object{"code": "mark('ran'); x"})
	p.owner.Kill()
	p.g = p.other
	p.awaitSession()
	p.expectEnd(running, object{"status": "error"})
	p.expectEnd(queued, object{"status": "ok", "result": "1"})
	if runs := p.marks("ran"); runs != 1 {
		t.Errorf("it ran %d times", runs)
	}
}
