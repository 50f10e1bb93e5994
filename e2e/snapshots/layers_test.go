package snapshots_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

const (
	makeData = `import ctypes, mmap, os, random, zlib
data = mmap.mmap(-1, 48 << 20, flags=mmap.MAP_PRIVATE)
data[:] = os.urandom(len(data))
wanted = zlib.crc32(data)`
	isWhole = "zlib.crc32(data) == wanted"
)

func layersOf(g *harness.Gateway) []string { return g.Entries("snapshots/.layers") }

// saveData gives the id and the file of the layer that the data is then in.
func saveData(t *testing.T, g *harness.Gateway, socket *harness.Socket) (id, path string) {
	t.Helper()
	before := layersOf(g)
	socket.Run(makeData + "\n%checkpoint data")
	for _, id := range layersOf(g) { // what is left of an older layer may have moved to a small one
		path := filepath.Join(g.DataDir, "snapshots/.layers", id, "pages")
		if info, err := os.Stat(path); err == nil && info.Size() > 40<<20 && !slices.Contains(before, id) {
			return id, path
		}
	}
	t.Fatalf("the layers were %v, and are %v", before, layersOf(g))
	return "", ""
}

func TestForksShareALayerThatNoneCanChange(t *testing.T) {
	g := harness.Start(t)
	id := g.Session(t, nil)
	socket := g.Connect(t, id)
	layer, _ := saveData(t, g, socket)
	var forks struct{ Sessions []struct{ ID string } }
	g.Call(t, "POST", "/v1/sessions/"+id+"/fork", object{"count": 2}).Expect(201).Into(&forks)
	writer, reader := g.Connect(t, forks.Sessions[0].ID), g.Connect(t, forks.Sessions[1].ID)
	writer.Run(`view = memoryview(data); view[:4] = b'mine'
with open('/proc/self/mem', 'r+b', 0) as memory:
    memory.seek(ctypes.addressof(ctypes.c_char.from_buffer(data, 8 << 20))); memory.write(b'mine')
read, write = os.pipe(); os.write(write, b'mine'); os.readv(read, [view[16 << 20:]])
data.madvise(mmap.MADV_DONTNEED, 24 << 20, 4096)`)
	writer.Expect("[data[at << 20:][:4] for at in (0, 8, 16, 24)]", `[b'mine', b'mine', b'mine', b'\x00\x00\x00\x00']`)
	reader.Expect(isWhole, "True")
	socket.Expect(isWhole, "True")
	reader.Expect("'"+layer+"' in open('/proc/self/maps').read() + os.popen('ls -l /proc/*/fd/').read()", "False")

	reader.Run("%checkpoint")
	if layers := layersOf(g); len(layers) != 2 {
		t.Errorf("the layers are %v, where the template's and one more would do", layers)
	}
	for _, gone := range []string{id, forks.Sessions[0].ID} {
		g.Call(t, "DELETE", "/v1/sessions/"+gone, nil).Expect(204)
	}
	reader.Run("%rollback")
	reader.Expect(isWhole, "True")
	g.Call(t, "DELETE", "/v1/sessions/"+forks.Sessions[1].ID, nil).Expect(204)
	harness.Eventually(t, "the layer goes with its last user", func() bool { return !slices.Contains(layersOf(g), layer) })
}

func TestMemoryInLayersIsShownOnceAndUntilItIsFreed(t *testing.T) {
	g := harness.Start(t, "--auto-checkpoint-after=0")
	id := g.Session(t, nil)
	socket := g.Connect(t, id)
	shows := func(what string, least, most float64) {
		t.Helper()
		harness.Eventually(t, what, func() bool {
			shown := g.Call(t, "GET", "/v1/sessions/"+id, nil).Object()["usage"].(object)["memory_bytes"].(float64) / (1 << 20)
			return least < shown && shown < most
		})
	}
	socket.Run("import numpy; data = numpy.ones(300 << 20, 'u1')\n%checkpoint")
	shows("the layer counts", 300, 550)
	socket.Run("data += 1; more = numpy.ones(300 << 20, 'u1')")
	shows("its copy counts in its place", 600, 850)
	socket.Run("%checkpoint")
	socket.Run("del data, more")
	shows("neither counts", 0, 250)
}

func TestALostLayerIsWrittenAnewAndADamagedOneIsNamed(t *testing.T) {
	g := harness.Start(t)
	id := g.Session(t, nil)
	socket, route := g.Connect(t, id), "/v1/sessions/"+id
	socket.Run("x = 1\n%checkpoint small")
	lost, path := saveData(t, g, socket)
	if err := os.Remove(path); err != nil {
		t.Fatal(err)
	}
	g.Call(t, "POST", route+"/rollback", object{"checkpoint": "data"}).Expect(500, "layer "+lost, "missing", "as it was")
	g.Call(t, "POST", route+"/hibernate", nil).Expect(200)
	socket.Expect(isWhole, "True")

	damaged, path := saveData(t, g, socket)
	g.Call(t, "POST", route+"/hibernate", nil).Expect(200)
	content, err := os.ReadFile(path)
	if err == nil {
		content[len(content)/2] ^= 1
		err = errors.Join(os.Chmod(path, 0o600), os.WriteFile(path, content, 0))
	}
	if err != nil {
		t.Fatal(err)
	}
	harness.Contains(t, socket.Try(isWhole).Error, "could not wake", "layer "+damaged, "checksum")
	g.Call(t, "POST", route+"/rollback", object{"checkpoint": "small"}).Expect(200)
	socket.Expect("x", "1")
}
