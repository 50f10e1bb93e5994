package agent

import (
	"strings"
	"testing"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels/limits"
)

func TestChartsPushNoEventOut(t *testing.T) {
	data := map[string]string{"text/plain": "a figure", client.ChartType: strings.Repeat("7", 6000)}
	log := eventLog{limit: 10_000}
	for i := range 200 {
		log.add(wire.New(wire.IOPub, "display_data", "", nil, map[string]any{"data": data}))
		held := 0
		for _, m := range log.messages {
			held += m.Size()
		}
		if (i < 10 && log.dropped > 0) || held != log.bytes || held > 2*log.limit || limits.ExtraBytes(log.messages[len(log.messages)-1]) == 0 {
			t.Fatalf("after event %d it has dropped %d, and holds %d bytes, which it takes for %d", i, log.dropped, held, log.bytes)
		}
	}
}
