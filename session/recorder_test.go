package session_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/session"
)

// Each message is observed until a change that holds it survives a crash. The
// record's Node stands for the link's cursor.
func TestResumeGivesEveryOutputOnce(t *testing.T) {
	onBothStores(t, func(r *rig) {
		for seed := range uint64(12) {
			random := rand.New(rand.NewPCG(seed, 4))
			var limits session.RecorderLimits
			if seed%4 == 3 {
				limits.OutputBytes = 6000
			}
			all := make(messages, 120)
			for i := range all {
				all[i] = randomMessage(random)
			}
			w := r.writer(fmt.Sprint("seed-", seed))
			w.Recorder = session.NewRecorder(limits)
			w.begin("code")
			w.record.Node = "0"
			w.commit()
			for next := 0; next < len(all); {
				w.Observe(1, all[next])
				next++
				if w.record.Node = fmt.Sprint(next); random.IntN(3) == 0 {
					w.commit()
				}
				if random.IntN(15) > 0 {
					continue
				}
				if random.IntN(5) == 0 {
					r.reopenWith(r.saveJournal())
				}
				for _, stored := range must(r.Records(r.Context())) {
					if stored.ID == w.record.ID {
						must(fmt.Sscan(stored.Node, &next))
					}
				}
				w.Recorder = must(r.ResumeRecorder(r.Context(), w.record, []uint64{1}, limits))
			}
			same(r, w.Finish(1, session.Outcome{Status: session.StatusOK, At: epoch}).Code, "code")
			w.commit()

			want := reduce(all...)
			if limits.OutputBytes > 0 {
				steady := r.writer(w.record.ID + "-steady")
				steady.Recorder = session.NewRecorder(limits)
				want = steady.read(steady.run("code", all...)).Outputs
			}
			r.Logf("seed %d", seed)
			same(r, w.read(1).Outputs, want)
		}
	})
}

func TestEndedExecutionsStillChange(t *testing.T) {
	onBothStores(t, func(r *rig) {
		w := r.writer("s")
		w.run(large("code"), display("d", large("1")), stdout("early "))
		w.run("", display("e", "1"))
		w.Recorder = must(r.ResumeRecorder(r.Context(), w.record, nil, session.RecorderLimits{}))
		w.Observe(1, stdout("late"))
		w.Observe(0, update("d", "2"))
		w.run("", update("e", "3"))
		same(r, brief(w.read(1).Outputs), []string{`:"2"`, "stdout:early late"})
		same(r, brief(w.read(2).Outputs), []string{`:"3"`})
		same(r, brief(w.read(3).Outputs), []string{})
		same(r, w.read(1).Code, large("code"))

		for i := range 100 {
			w.run("", update("d", fmt.Sprint(i)))
		}
		w.Observe(3, stdout("too late"))
		same(r, w.PendingBytes(), 0)
		same(r, brief(w.read(1).Outputs)[0], `:"99"`)
	})
}

func TestAnUpdateReachesAnOldDisplay(t *testing.T) {
	w := newRig(t, nil).writer("s")
	w.run("", display("first", "1"))
	for range 100 {
		w.run("")
	}
	all := messages{update("first", "2"), display("outer", "")}
	for i := range 1500 {
		if all = append(all, display(fmt.Sprint(i), "")); i%500 == 499 {
			all = append(all, update("outer", fmt.Sprint(i+1)))
		}
	}
	same(t, brief(w.read(w.run("", all...)).Outputs)[0], `:"1500"`)
	same(t, brief(w.read(1).Outputs), []string{`:"2"`})
}

func TestEndlessOutputIsRewrittenBoundedly(t *testing.T) {
	for text, bound := range map[string]int{"a line\n": 1100, "a line\r\n": 3200, "no newline": 10_000, "\rprogress": 10} {
		recorder := session.NewRecorder(session.RecorderLimits{})
		recorder.Begin(session.Execution{Number: 1})
		for range 4000 {
			recorder.Observe(1, stdout(text))
			size := 0
			for _, output := range recorder.Drain()[0].Slots {
				size += len(output.Text)
			}
			if size > bound {
				t.Fatalf("printing %q rewrote %d bytes", text, size)
			}
		}
	}
}

func TestOutputPastTheLimit(t *testing.T) {
	w := newRig(t, nil).writer("s")
	w.Recorder = session.NewRecorder(session.RecorderLimits{OutputBytes: 1001})
	outputs := w.read(w.run("", stdout(strings.Repeat("é", 1000)), stdout("more"), failure("Late"))).Outputs
	same(t, brief(outputs), []string{
		"stdout:" + strings.Repeat("é", 500),
		`:"[1004 bytes of output are missing here: the history keeps 1001 bytes of an execution.]"`, "Late:",
	})
	same(t, brief(w.read(w.run("", stdout(large("x")), clearOutput(true), stdout("again"))).Outputs), []string{"stdout:again"})
}

func TestHide(t *testing.T) {
	const secret, mask = `pä"ss\wörd`, "••••••"
	w := newRig(t, nil).writer("s")
	w.Hide(secret)
	filler := strings.Repeat("x", 1500) + "\n"
	for cut := range secret {
		number := w.run("", stdout(filler+secret[:cut]), stdout(secret[cut:len(secret)-1]), stdout("d!"))
		same(t, brief(w.read(number).Outputs), []string{"stdout:" + filler + mask + "!"})
	}
	number := w.begin("login('" + secret + "')")
	for _, form := range []string{secret, `pä\"ss\\wörd`, `p\u00e4\"ss\\w\u00f6rd`, `pä"ss\\wörd`, `pä&quot;ss\wörd`} {
		w.Observe(number, display("", form))
	}
	w.Observe(number, message("error", asJSON(map[string]any{"evalue": secret, "traceback": []string{secret}})))
	w.Observe(number, message("display_data", `{"data":{"application/json":{"p\u00e4\"ss\\wörd":["p\u00e4\"ss\\wörd"]}}}`))
	w.Finish(number, session.Outcome{Error: &session.Failure{Value: secret, Traceback: []string{secret}}})
	w.commit()
	same(t, strings.Count(asJSON(w.read(number)), mask), 12)
	same(t, w.MaskVariable(session.Variable{Preview: `['pä"ss\\wörd', 'pä"s…`}).Preview, "['"+mask+"', '"+mask+"…")
	for _, segment := range w.rig.files("journal") {
		if strings.Contains(segment, "wörd") {
			t.Fatal("the journal holds the secret")
		}
	}
}

func TestAShortSecretSparesStructureAndImages(t *testing.T) {
	w := newRig(t, nil).writer("s")
	w.Hide("1")
	w.Hide("t")
	image := strings.Repeat("1t+/", 20)
	w.run("", message("display_data", `{"data":{"image/png":"`+image+`","text/html":"1 ;base64,`+image+`' t","application/json":{"t":[1,true,"1"]}}}`))
	data := w.read(1).Outputs[0].Data
	same(t, data["image/png"], image)
	same(t, data["text/html"], "•••••• ;base64,"+image+"' ••••••")
	same(t, string(data["application/json"]), `{"t":[1,true,"••••••"]}`)
}

func TestTheStartOfSomeCodeShowsNoPassword(t *testing.T) {
	r := session.NewRecorder(session.RecorderLimits{})
	r.Hide("correct-horse")
	same(t, []string{r.MaskStart("f('correct-horse')", 100), r.MaskStart("f('correct-horse')", 10), r.MaskStart("aé", 2)},
		[]string{"f('••••••')", "f('••••••", "a"})
}
