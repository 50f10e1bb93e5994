package limits

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/cellblock/cellblock/internal/policy"
	"github.com/cellblock/cellblock/internal/wire"
)

func TestExtrasCostNoOutputAndAreBounded(t *testing.T) {
	l := &policy.Limits{OutputBytes: 20_000, OutputBytesPerSecond: 4000}
	for seed := range uint64(20) {
		random, now, described, bare := rand.New(rand.NewPCG(seed, 0)), epoch, &Meter{}, &Meter{}
		inCell, total, stripped := 0, 0, 0
		for range 200 {
			if now = now.Add(time.Duration(random.IntN(400)) * time.Millisecond); random.IntN(30) == 0 {
				described.BeginCell()
				bare.BeginCell()
				inCell = 0
			}
			data := map[string]string{"text/plain": strings.Repeat("x", random.IntN(2000))}
			data[allExtras[random.IntN(len(allExtras))]] = strings.Repeat("y", random.IntN(8000))
			m := wire.New(wire.IOPub, "display_data", "", nil, map[string]any{"data": data})
			plain := len(WithoutExtras(m).Content) + len(",")
			passed := Admit(m,
				func(extra int) bool {
					return described.AdmitMessage(l, len(m.Content)-extra, len(m.Content)-extra, now) == nil
				},
				func(extra int) bool { return described.AdmitExtras(l, extra, extra, now) })
			if wanted := bare.AdmitMessage(l, plain, plain, now) == nil; wanted != (passed != nil) {
				t.Fatalf("seed %d: without its extras, whether it passes is %v", seed, wanted)
			} else if !wanted {
				continue
			}
			extra := ExtraBytes(passed)
			if inCell, total = inCell+extra, total+extra; extra == 0 {
				stripped++
			}
			if wire.Text(wire.Field(passed.Content, "data"), "text/plain") != data["text/plain"] ||
				inCell > 20_000 || float64(total) > 4000*(now.Sub(epoch).Seconds()+burstSeconds)+8100 {
				t.Fatalf("seed %d: extras have %d bytes in a cell and %d in all, after %.80s", seed, inCell, total, passed.Content)
			}
		}
		if stripped == 0 || total < 20_000 {
			t.Fatalf("seed %d: %d outputs lost their extras, and %d bytes of those passed", seed, stripped, total)
		}
	}
}
