package session_test

import (
	"context"
	"os"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cellblock/cellblock/internal/redistest"
	"github.com/cellblock/cellblock/session"
)

func (r *rig) awaitStore() {
	r.eventually("the store catches up", func() bool { return r.WaitStored(r.Context()) == nil })
}

func (r *rig) redisClient() *redis.Client {
	client := redis.NewClient(must(redis.ParseURL(r.redis.URL())))
	r.Cleanup(func() { _ = client.Close() })
	return client
}

func TestRedisOutage(t *testing.T) {
	r := newRig(t, redistest.Start(t))
	w := r.writer("s")
	w.read(w.run("before"))
	r.redis.Stop()
	_, err := r.Records(r.Context())
	r.fails(err, session.ErrUnavailable)
	w.run("during", stdout(large("x")))
	r.check(r.Sync())
	r.fails(r.WaitStored(r.Context()), session.ErrUnavailable)
	r.redis.Restart()
	r.awaitStore()
	same(r, w.read(2).Outputs[0].Text, large("x"))

	r.redis.Stop()
	w.run("across a restart")
	r.check(r.Close())
	r.redis.Restart()
	r.open()
	same(r, []string{w.read(1).Code, w.read(3).Code}, []string{"before", "across a restart"})
}

func TestFeedsWithoutAReader(t *testing.T) {
	r := newRig(t, redistest.Start(t))
	r.writer("s").run("code")
	client := r.redisClient()
	r.eventually("Redis has the execution", func() bool {
		return strings.Contains(client.HGet(r.Context(), "cellblock:history:s", "1").Val(), `"status":"ok"`)
	})
}

func TestRedisThatForgetsIsFedAgain(t *testing.T) {
	r := newRig(t, redistest.Start(t, "--appendonly", "no"))
	w := r.writer("s")
	w.record.Sandbox = "box"
	w.read(w.run("first"))
	r.redis.Restart()
	w.run("second")
	r.awaitStore()
	same(r, numbers(w.page(session.Query{})), "1 2 false")

	r.check(r.Close()) // empties the journal
	r.redis.Restart()
	r.open()
	w.run("third")
	page := w.page(session.Query{})
	same(r, []any{numbers(page), page.Executions[1].Lost, page.Executions[2].Code}, []any{"1 2 3 false", true, "third"})
}

func TestFullRedisTakesNothingUntilItHasRoom(t *testing.T) {
	r := newRig(t, redistest.Start(t))
	w, client := r.writer("s"), r.redisClient()
	r.check(client.ConfigSet(r.Context(), "maxmemory", "1").Err())
	w.run("code")
	r.fails(r.WaitStored(r.Context()), session.ErrUnavailable)
	same(r, client.Keys(r.Context(), "cellblock:*:s").Val(), []string{})
	r.check(client.ConfigSet(r.Context(), "maxmemory", "0").Err())
	r.awaitStore()
	same(r, w.read(1).Code, "code")
}

func TestFullDisk(t *testing.T) {
	r := newRig(t, nil)
	w := r.writer("s")
	w.read(w.run("before"))
	var normal syscall.Rlimit
	r.check(syscall.Getrlimit(syscall.RLIMIT_FSIZE, &normal))
	r.check(syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 1 << 20, Max: normal.Max}))
	makeRoom := func() { r.check(syscall.Setrlimit(syscall.RLIMIT_FSIZE, &normal)) }
	defer makeRoom()

	w.run(strings.Repeat("x", 1<<20), stdout("during"))
	r.fails(r.Flush(), syscall.EFBIG)
	r.check(r.WaitRoom(r.Context()))
	for range 33 { // each counts as a megabyte in memory
		r.Append(session.Change{Record: w.record, Variables: &session.VariableChange{Set: make([]session.Variable, 2048)}})
	}
	givenUp, cancel := context.WithCancel(r.Context())
	cancel()
	r.fails(r.WaitRoom(givenUp), context.Canceled)

	makeRoom()
	r.check(r.WaitRoom(r.Context()))
	r.check(r.Flush())
	same(r, brief(w.read(2).Outputs), []string{"stdout:during"})
}

func TestATornJournalReplaysUpToTheTear(t *testing.T) {
	source, target := newRig(t, nil), newRig(t, nil)
	w := source.writer("s")
	w.run("whole")
	w.run("torn")
	target.check(target.Close())
	target.check(os.CopyFS(target.path("journal"), source.saveJournal()))
	segment := target.path("journal/0000000001.log")
	target.check(os.Truncate(segment, must(os.Stat(segment)).Size()-5))
	target.open()
	same(t, must(target.Records(t.Context()))[0].Timeline.Last, 1)
	same(t, numbers(must(target.History(t.Context(), w.record, session.Query{}))), "1 false")
}

func TestTheJournalEmptiesByItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, nil)
		w := r.writer("s")
		for range 2 {
			number := w.run("code")
			time.Sleep(5 * time.Second)
			same(t, len(must(os.ReadDir(r.path("journal")))), 1)
			time.Sleep(30 * time.Second)
			same(t, len(must(os.ReadDir(r.path("journal")))), 0)
			same(t, w.read(number).Code, "code")
		}
	})
}

func TestAFailingBlobStoreLeavesNoStrayBlobs(t *testing.T) {
	r := newRig(t, nil)
	w, obstacle := r.writer("s"), r.path("blobs/history/v1/s/2")
	r.check(os.MkdirAll(r.path("blobs/history/v1/s"), 0o700))
	r.check(os.WriteFile(obstacle, nil, 0o600))
	for _, word := range []string{"one", "two", "three"} {
		w.run("", stdout(large(word)))
		if word != "one" {
			r.fails(r.WaitStored(r.Context()), session.ErrUnavailable)
		}
	}
	r.check(os.Remove(obstacle))
	r.awaitStore()
	same(t, []any{w.read(2).Outputs[0].Text, len(r.files("blobs"))}, []any{large("two"), 3})
}
