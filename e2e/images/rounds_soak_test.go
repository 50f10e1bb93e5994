//go:build soak

package images_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

// Each round changes, grows and frees memory in the way of its language's allocator, and prints a digest.
var workloads = []struct{ image, begin, round string }{
	{"python-conda", `import numpy as np, polars as pl, pyarrow as pa, pyarrow.compute as pc, zlib
random = np.random.default_rng(1)
def rows(n): return pl.DataFrame({'key': random.integers(0, 999, n), 'n': random.integers(0, 1 << 30, n)}).with_columns(text=pl.col('n').cast(str))
frame, tables, plain = rows(1_500_000), [], random.integers(0, 99, 4_000_000)`, `frame = pl.concat([frame.slice(100_000), rows(100_000)]).with_columns(n=(pl.col('n') * 31 + 7) % (1 << 30))
tables = tables[-3:] + [frame.head(400_000).to_arrow().sort_by([('n', 'ascending'), ('text', 'ascending')])]
plain[random.integers(0, len(plain), 300)] += 1
groups = frame.group_by('key').agg(pl.col('n').sum(), pl.col('text').str.len_bytes().sum()).sort('key')
print(zlib.crc32(groups.write_csv().encode()), [pc.sum(t['n']).as_py() for t in tables], zlib.crc32(plain))`},
	{"r", `set.seed(1); v <- sample.int(1e6, 8e6, TRUE); kept <- list(); words <- as.character(v[1:2e5])`,
		`at <- sample.int(length(v), 300); v[at] <- v[at] + 1L
kept <- c(tail(kept, 3), list(sort(runif(1e6)))); words[sample.int(2e5, 1e4)] <- as.character(runif(1e4)); invisible(gc())
cat(sprintf('%.17g', c(sum(as.numeric(v) * (seq_along(v) %% 7)), sapply(kept, sum), sum(nchar(words)))))`},
	{"javascript", `let seed = 1; const next = () => seed = (Math.imul(seed, 1103515245) + 12345) >>> 1;
const numbers = Int32Array.from({length: 8e6}, next), objects = new Map(), buffers = [];`, `for (let i = 0; i < 300; i++) numbers[next() % numbers.length]++;
for (let i = 0; i < 5e4; i++) objects.set(next() % 3e5, {text: 'n' + next(), list: [next(), i]});
if (buffers.push(new Uint8Array(6e6).fill(next())) > 4) buffers.shift();
console.log(String([numbers, [...objects.values()].map(o => o.text.length + o.list[0]), ...buffers].map(a => a.reduce((h, n) => (Math.imul(h, 31) + n) | 0, 0))));`},
}

func TestFiftyRoundsOfWorkCheckpointAndForkChangeNoResult(t *testing.T) {
	config := write(t, t.TempDir(), "cellblock.toml", "[profiles.unsaved]\nundo_steps = 0\n")
	g := harness.Start(t, "--auto-checkpoint-after=0", "--config="+config)
	for _, w := range workloads {
		t.Run(w.image, func(t *testing.T) {
			image(t, g, "build", w.image)
			never := g.Connect(t, g.Session(t, harness.Object{"image": w.image, "profile": "unsaved"}))
			id := g.Session(t, harness.Object{"image": w.image})
			socket := g.Connect(t, id)
			prints(t, never, w.begin, "")
			prints(t, socket, w.begin, "")
			results := map[string]bool{}
			for range 50 {
				want := strings.TrimSpace(never.Await(execute(never, w.round)).Stdout)
				results[want] = true
				g.Call(t, "POST", "/v1/sessions/"+id+"/checkpoints", harness.Object{"name": "round"}).Expect(201)
				child := fork(t, g, id)
				prints(t, socket, w.round, want) // which the child must not see
				g.Call(t, "DELETE", "/v1/sessions/"+id, nil).Expect(204)
				id, socket = child, g.Connect(t, child)
				prints(t, socket, w.round, want)
			}
			layers := must(filepath.Glob(filepath.Join(g.DataDir, "snapshots/.layers/*")))
			if len(results) != 50 || len(layers) < 3 {
				t.Errorf("%d different results, with %d layers", len(results), len(layers))
			}
		})
	}
}
