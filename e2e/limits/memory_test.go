package limits_test

import (
	"strings"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

func TestRunningOutOfMemoryCostsOneCell(t *testing.T) {
	g := harness.Shared(t)
	id := g.Session(t, harness.Object{"limits": harness.Object{"memory_bytes": 384 << 20}})
	socket, route := g.Connect(t, id), "/v1/sessions/"+id
	socket.Run("import numpy as np, pandas as pd, concurrent.futures")
	ways := []string{
		"hog = np.ones(10**8)",
		"hog = []\nwhile True: hog.append((len(hog), str(len(hog))))",
		"hog = None; concurrent.futures.ThreadPoolExecutor().submit(lambda: [b'x' * 19999 + b'%d' % i for i in range(10**9)]).result()",
		"hog = []\nwhile True: hog.append(np.ones(1000))",
		"def fill():\n kept = {}\n while True: kept[len(kept)] = [0] * 20\nhog = None; fill()",
		"hog = [np.zeros((5000, 1000)) for _ in range(20)]\nfor rows in hog:\n for row in rows: row += 1",
	}
	if !harness.Soak {
		ways = ways[:2] // one large piece, and many small ones
	}
	for _, greedy := range ways {
		// As Run All sends them, with no pause for a checkpoint.
		cells := socket.Queue("earlier = np.arange(10**6)", greedy)
		socket.Await(cells[0])
		t.Log(greedy)
		harness.Contains(t, socket.Await(cells[1]).Error, "MemoryError", "limit on memory is 384 MiB", "a larger limits.memory_bytes")
		socket.Try("pd.DataFrame({'a': earlier}).describe(percentiles=[2])") // an error deep in a library
		socket.Try("!true")                                                  // a fork copies what it touches, and may be killed for that
		socket.Expect("int(earlier[-1])", "999999")
		socket.Expect("earlier = hog = rows = row = None\nlen(np.ones(10**7))", "10000000")
	}
	// A product takes a pool of memory that it hardly uses.
	socket.Expect("earlier = np.ones(10**7); float((np.ones((300, 300)) @ np.ones((300, 300)))[0, 0])", "300.0")

	socket.Run("import mmap\nwith open('mapped', 'w+b') as f: f.truncate(1); mmap.mmap(f.fileno(), 1).resize(2**30)\nopen('mapped', 'w').close()")
	if failure := socket.Try("raise MemoryError('CUDA out of memory')").Error; strings.Contains(failure, "limit") {
		t.Errorf("a GPU's error is %q", failure)
	}

	socket.Run("open('large', 'w').truncate(2**30)")
	for _, greedy := range []string{"tail /dev/zero; exit $?", `python3 -c "open('large', 'rb').read()"`} {
		g.Call(t, "POST", route+"/commands", harness.Object{"command": greedy}).
			Expect(200, `"exit_code":137`, `"out_of_memory":true`, "ran out of memory (the limit is 384 MiB)")
	}
	socket.Expect("len(earlier)", "10000000")

	// What was granted and not yet used can't be refused any more.
	socket.Run("%checkpoint")
	harness.Contains(t, socket.Try("open('kept', 'w').close(); open('/dev/shm/hog', 'w').close()\n"+harness.UnrefusableHog).Error,
		"out of memory (the limit is 384 MiB)", "files are as they were")
	socket.Expect("len(earlier), open('kept').read(), __import__('os').listdir('/dev/shm')", "(10000000, '', [])")
}
