package files

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

func noise(size int64) io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }

func digest(t *testing.T, content io.Reader) string {
	t.Helper()
	hash := sha256.New()
	_, err := io.Copy(hash, content)
	must(t, err)
	return fmt.Sprintf("%x", hash.Sum(nil))
}

func TestLargeTransfers(t *testing.T) {
	const size = 64 << 20
	b, want := newBox(t, nil), digest(t, noise(size))
	b.call("PUT", file("big"), noise(size)).Expect(200)
	equal(t, b.shell("sha256sum < big"), want+"  -")

	download, archive := b.open("GET", file("big"), ""), b.open("GET", "files/archive?format=tar", "")
	b.checkpoint()
	equal(t, digest(t, download), want)
	b.call("POST", "rollback", nil).Expect(200)
	if _, err := io.Copy(io.Discard, archive); err == nil {
		t.Fatal("an archive that a rollback cut passed for a whole one")
	}

	download = b.open("GET", file("big"), "")
	b.shell("echo more >> big")
	equal(t, digest(t, download), want)

	download = b.open("GET", file("big"), "")
	b.shell(": > big")
	if _, err := io.Copy(io.Discard, download); err == nil {
		t.Fatal("a file that shrank passed for a whole one")
	}
}

func TestFailedUploadsChangeNothing(t *testing.T) {
	b := newBox(t, object{"limits": object{"disk_bytes": 16 << 20}})
	b.call("PUT", file("data"), "old").Expect(200)
	unchanged := func() {
		t.Helper()
		harness.Eventually(t, "no temporary file is left", func() bool { return b.staged() == "0" })
		equal(t, b.call("GET", file("data"), nil).Expect(200).Text(), "old")
	}
	b.call("PUT", file("data"), noise(64<<20)).Expect(507, "disk is full")
	unchanged()

	for _, cut := range []struct {
		how    func(*io.PipeWriter)
		status int
	}{
		{func(w *io.PipeWriter) { w.CloseWithError(errors.New("the client gave up")) }, 0},
		{func(w *io.PipeWriter) { b.checkpoint(); b.call("POST", "rollback", nil).Expect(200); _ = w.Close() }, 503},
		{func(w *io.PipeWriter) { b.call("POST", "restart", nil).Expect(200); _ = w.Close() }, 503},
	} {
		reader, writer := io.Pipe()
		status := make(chan int)
		go func() {
			response, _ := b.g.Try(t, "PUT", b.path(file("data")), reader)
			status <- response.Status
		}()
		_, err := writer.Write(bytes.Repeat([]byte("new"), 1<<18))
		must(t, err)
		harness.Eventually(t, "the upload has begun", func() bool { return b.staged() == "1" })
		cut.how(writer)
		equal(t, <-status, cut.status)
		unchanged()
	}
}
