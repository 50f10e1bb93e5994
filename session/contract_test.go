package session_test

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"

	"github.com/cellblock/cellblock/session"
)

func numbers(p session.Page) string {
	text := ""
	for _, e := range p.Executions {
		text += fmt.Sprint(e.Number, " ")
	}
	return text + fmt.Sprint(p.More)
}

func (r *rig) fails(err, want error) {
	r.Helper()
	if !errors.Is(err, want) {
		r.Fatalf("got the error %v, want %v", err, want)
	}
}

func TestNamesStayText(t *testing.T) {
	onBothStores(t, func(r *rig) {
		names := []string{"", "*", "../up", "A", "a", "a:b\x00\r\n", strings.Repeat("long", 10_000), "é {x}"}
		var records []session.Record
		var variables []session.Variable
		for _, name := range names {
			variables = append(variables, session.Variable{Name: name, Preview: name})
		}
		for _, name := range names {
			w := r.writer(name)
			w.record.Tenant = name
			w.run(name, stdout(large("x")))
			r.Append(session.Change{Record: w.record, Variables: &session.VariableChange{Set: variables}})
			records = append(records, w.record)
		}
		same(r, must(r.Records(r.Context())), records)
		for _, record := range records {
			same(r, must(r.Variables(r.Context(), record.ID)), variables)
			e := must(r.Execution(r.Context(), record, 1))
			same(r, []string{e.Code, e.Outputs[0].Text}, []string{record.ID, large("x")})
			r.Append(session.Change{Record: record, Delete: true})
		}
		same(r, len(r.files("blobs")), 0)
	})
}

func TestVariables(t *testing.T) {
	onBothStores(t, func(r *rig) {
		a, b, c := session.Variable{Name: "a"}, session.Variable{Name: "b", Shape: []int64{2}}, session.Variable{Name: "c"}
		type table = []session.Variable
		for _, step := range []struct {
			changes []session.VariableChange
			want    table
		}{
			{[]session.VariableChange{{Set: table{c, a}}, {Set: table{b}, Removed: []string{"c"}}}, table{a, b}},
			{[]session.VariableChange{{Removed: []string{"a", "b", "none"}}, {Set: table{b}}}, table{b}},
			{[]session.VariableChange{{Set: table{a}}, {Reset: true}, {Set: table{c}}}, table{c}},
		} {
			for _, change := range step.changes {
				r.Append(session.Change{Record: session.Record{ID: "s"}, Variables: &change})
			}
			same(r, must(r.Variables(r.Context(), "s")), step.want)
		}
	})
}

func TestPaging(t *testing.T) {
	onBothStores(t, func(r *rig) {
		w := r.writer("s")
		same(r, numbers(w.page(session.Query{})), "false")
		for range 5 {
			w.run("1+1", stdout("2"))
		}
		for query, want := range map[session.Query]string{
			{}:                                      "1 2 3 4 5 false",
			{Limit: 2}:                              "1 2 true",
			{After: 3, Limit: 2}:                    "4 5 false",
			{After: 1, Before: 4}:                   "2 3 false",
			{Descending: true, Limit: 2}:            "5 4 true",
			{Descending: true, Before: 3, Limit: 2}: "2 1 false",
			{Before: 1}:                             "false",
			{After: 1<<64 - 1, Limit: -1}:           "false",
		} {
			same(r, numbers(w.page(query)), want)
		}
		w.record.Timeline = w.record.Timeline.RolledBackTo(session.Timeline{Last: 4})
		last := w.page(session.Query{After: 3}).Executions
		same(r, []any{last[0].Undone, last[1].Undone, last[1].DurationMS, last[1].Status}, []any{false, true, 1000, "ok"})
		_, err := r.Execution(r.Context(), w.record, 6)
		r.fails(err, session.ErrNotFound)
	})
}

func TestAPageIsBoundedInBytes(t *testing.T) {
	onBothStores(t, func(r *rig) {
		w, line := r.writer("s"), strings.Repeat("x", 50_000)+"\n"
		var flood messages
		for range 45 {
			flood = append(flood, stdout(line), stream("stderr", "."))
		}
		w.run("")
		w.run("", flood...)
		w.run("")
		same(r, numbers(w.page(session.Query{})), "1 true")
		page := w.page(session.Query{After: 1})
		same(r, []any{numbers(page), page.Executions[0].MoreOutputs}, []any{"2 true", true})
		same(r, w.read(2).Outputs, reduce(flood...))

		fork := r.writer("fork")
		r.check(r.CopyHistory(r.Context(), "s", fork.record, 3))
		same(r, []any{len(fork.read(2).Outputs), fork.read(3).Number}, []int{90, 3})
	})
}

func TestBlobs(t *testing.T) {
	onBothStores(t, func(r *rig) {
		w := r.writer("s")
		w.begin(large("code"))
		for frame := range 12 {
			w.Observe(1, clearOutput(true))
			w.Observe(1, display("", large(fmt.Sprint(frame))))
			if w.commit(); frame%3 == 0 {
				r.check(r.WaitStored(r.Context()))
			}
		}
		w.Finish(1, session.Outcome{Status: session.StatusOK})
		w.commit()
		same(r, len(r.files("blobs")), 2)
		listed := w.page(session.Query{}).Executions[0]
		if len(asJSON(listed)) > 4000 || listed.Blob == nil {
			r.Fatalf("a page holds %.200s", asJSON(listed))
		}
		ref := listed.Outputs[0].Blob
		content := must(r.OpenBlob(r.Context(), "s", ref.ID))
		same(r, len(must(io.ReadAll(content))), ref.Size)
		r.check(content.Close())
		for sessionID, blobID := range map[string]string{"other": ref.ID, "s": "1-../../s"} {
			_, err := r.OpenBlob(r.Context(), sessionID, blobID)
			r.fails(err, session.ErrNotFound)
		}
		same(r, w.read(1).Outputs, reduce(display("", large("11"))))
	})
}

func TestAForkIsIndependent(t *testing.T) {
	onBothStores(t, func(r *rig) {
		w, fork := r.writer("s"), r.writer("fork")
		want := w.read(w.run(large("code"), display("d", large("1")), stdout("a")))
		w.run("after the fork")
		r.check(r.CopyHistory(r.Context(), "s", fork.record, 1))
		r.Append(session.Change{Record: w.record, Delete: true})
		same(r, fork.read(1), want)
		_, err := r.Execution(r.Context(), fork.record, 2)
		r.fails(err, session.ErrNotFound)
		r.fails(r.CopyHistory(r.Context(), "fork", w.record, 1), session.ErrStale)
		same(r, len(r.files("blobs")), 2)
	})
}

func TestStaleEpochsAreRefused(t *testing.T) {
	onBothStores(t, func(r *rig) {
		owner, stale, other := r.writer("s"), r.writer("s"), r.writer("t")
		owner.record.Epoch, stale.record.Epoch = 1<<60+1, 1<<60
		owner.run("owner")
		stale.run("stale", stdout(large("x")))
		r.Append(session.Change{Record: stale.record, Delete: true})
		other.run("other")
		same(r, must(r.Records(r.Context())), []session.Record{owner.record, other.record})
		same(r, []any{owner.read(1).Code, other.read(1).Code, len(r.files("blobs"))}, []any{"owner", "other", 0})
		r.fails(r.Erase(r.Context(), stale.record, 1), session.ErrStale)
	})
}

func TestReplayIsHarmless(t *testing.T) {
	onBothStores(t, func(r *rig) {
		kept, gone := r.writer("kept"), r.writer("gone")
		kept.run("", display("d", large("old")))
		gone.run("", stdout(large("x")))
		r.Append(session.Change{Record: gone.record, Variables: &session.VariableChange{Set: []session.Variable{{Name: "v"}}}})
		prefix := r.saveJournal()
		kept.run("", update("d", large("new")))
		r.Append(session.Change{Record: gone.record, Delete: true})
		gone.record.Epoch++
		gone.run("after the delete", stdout(large("y")))
		r.reopenWith(r.saveJournal())
		r.reopenWith(prefix)

		same(r, must(r.Records(r.Context())), []session.Record{kept.record})
		same(r, kept.read(1).Outputs, reduce(display("d", large("new"))))
		same(r, numbers(gone.page(session.Query{})), "false")
		same(r, []int{len(must(r.Variables(r.Context(), "gone"))), len(r.files("blobs")), len(r.files("journal"))}, []int{0, 1, 0})
	})
}

func TestErase(t *testing.T) {
	onBothStores(t, func(r *rig) {
		w := r.writer("s")
		w.run(large("private"), display("d", large("private")), stdout("private"))
		outdated := w.record
		w.run("public", stdout(large("public")))
		w.begin("running")
		w.commit()
		r.check(r.Erase(r.Context(), outdated, 1))
		r.fails(r.Erase(r.Context(), w.record, 3), session.ErrRunning)
		r.fails(r.Erase(r.Context(), w.record, 4), session.ErrNotFound)
		same(r, must(r.Records(r.Context())), []session.Record{w.record})
		if strings.Contains(strings.Join(append(r.files("journal"), r.files("blobs")...), ""), "private") {
			r.Fatal("the erased text is still on disk")
		}
		w.Observe(1, stdout(large("late")))
		w.commit()
		stub := w.read(1)
		same(r, []any{stub.Erased, stub.Code, len(stub.Outputs), stub.Status, len(r.files("blobs"))}, []any{true, "", 0, "ok", 1})
		same(r, w.read(2).Outputs[0].Text, large("public"))
	})
}

func TestEraseReachesTheDisplaysThatAnExecutionUpdated(t *testing.T) {
	onBothStores(t, func(r *rig) {
		w := r.writer("s")
		w.run("shows", stdout("public"), display("d", "empty"))
		w.run("apart", display("e", "public"))
		w.run("updates", update("d", large("private")))
		r.check(r.Erase(r.Context(), w.record, 3))
		if strings.Contains(strings.Join(append(r.files("journal"), r.files("blobs")...), ""), "private") {
			r.Fatal("the erased text is still on disk")
		}
		shown, apart := w.read(1), w.read(2)
		same(r, []string{shown.Code, shown.Outputs[0].Text, string(shown.Outputs[1].Data["text/plain"]), string(apart.Outputs[0].Data["text/plain"])},
			[]string{"shows", "public", `"(erased)"`, `"public"`})
	})
}

func TestConcurrentSessionsReadTheirWrites(t *testing.T) {
	onBothStores(t, func(r *rig) {
		var group sync.WaitGroup
		for i := range 8 {
			group.Go(func() {
				w := r.writer(fmt.Sprint(i))
				for j := range 15 {
					text := fmt.Sprint(i, j)
					if got := w.read(w.run("", stdout(text))).Outputs[0].Text; got != text {
						r.Errorf("read %q after writing %q", got, text)
					}
				}
			})
		}
		group.Wait()
	})
}
