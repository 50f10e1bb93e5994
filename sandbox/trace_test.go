package sandbox

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"
	points "gvisor.dev/gvisor/pkg/sentry/seccheck/points/points_go_proto"
)

func TestTraces(t *testing.T) {
	t.Parallel()
	h := openHost(t, newDataDir(t))
	spec := h.NewSpec(rootFS(t), testLimits)
	spec.Options.Trace = true
	var mu sync.Mutex
	var events []TraceEvent
	record := func(event TraceEvent) {
		mu.Lock()
		defer mu.Unlock()
		events = append(events, event)
	}
	await := func(want TraceEvent) {
		t.Helper()
		eventually(t, fmt.Sprintf("%+v is traced", want), func() bool {
			mu.Lock()
			defer mu.Unlock()
			return slices.ContainsFunc(events, func(e TraceEvent) bool {
				return e.Denied == want.Denied && e.Action == want.Action && e.Path == want.Path && strings.HasPrefix(e.Detail, want.Detail)
			})
		})
	}
	expectTraced := func(s *Sandbox, stage string) {
		t.Helper()
		s.OnTrace(record)
		evaluate(t, s, fmt.Sprintf(`%ssubprocess.run(["/usr/bin/true", %q]); outcome(open, "/etc/%[2]s", "w"); outcome(os.kill, 1, 0)`, probes, stage), "0")
		await(TraceEvent{Action: "exec", Path: "/usr/bin/true", Detail: "/usr/bin/true " + stage})
		await(TraceEvent{Denied: true, Action: "open", Path: "/etc/" + stage, Detail: "EACCES in python3"})
		await(TraceEvent{Denied: true, Action: "kill", Detail: "EPERM"})
	}
	s := startKernelWith(t, h, "first", spec)
	expectTraced(s, "started")
	image := checkpointOf(t, s)
	expectTraced(s, "checkpointed")
	s.Release()
	expectTraced(must(h.Adopt("first"))(t), "adopted")
	s = must(h.Restore(testContext(t), "second", spec, Saved{Dir: image}))(t)
	expectTraced(s, "restored")

	const flood = 20 * traceBurst
	evaluate(t, s, fmt.Sprintf("for _ in range(%d): outcome(os.kill, 1, 0)", flood), "0")
	await(TraceEvent{Action: "dropped"})
	mu.Lock()
	defer mu.Unlock()
	if len(events) > flood/2 {
		t.Errorf("%d events got through", len(events))
	}
}

func TestDamagedTracesGiveShortCleanText(t *testing.T) {
	body := must(proto.Marshal(&points.ExecveInfo{BinaryPath: "/bin/\x1b[2J", Argv: []string{strings.Repeat("é", 400)}}))(t)
	random, decoded := rand.New(rand.NewPCG(1, 2)), 0
	for range 5000 {
		message := append(binary.LittleEndian.AppendUint64(nil, traceHeaderBytes|uint64(random.IntN(14))<<16), body...)
		for range random.IntN(3) {
			message[random.IntN(24)] = byte(random.Uint32())
		}
		event, ok := decodeTrace(message[:len(message)-random.IntN(2)*random.IntN(len(message))])
		if text := event.Path + event.Detail; !utf8.ValidString(text) || strings.Contains(text, "\x1b") || len(text) > 2*traceTextBytes+8 {
			t.Fatalf("the event is %+v", event)
		}
		if ok {
			decoded++
		}
	}
	if decoded == 0 {
		t.Error("no message was decoded")
	}
}
