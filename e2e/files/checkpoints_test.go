package files

import (
	"archive/tar"
	"bufio"
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"net/url"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

// A checkpointing reader takes a checkpoint each time that so many bytes have passed.
type checkpointing struct {
	io.Reader
	box         box
	every, read int
}

func (c *checkpointing) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	if c.read += n; c.read >= c.every {
		c.read = 0
		c.box.checkpoint()
	}
	return n, err
}

// upload begins a request, whose body the caller writes and then finishes.
func (b box) upload(route string) (body io.Writer, finish func() harness.Response) {
	reader, writer := io.Pipe()
	answered := make(chan harness.Response, 1)
	go func() {
		response, _ := b.g.Try(b.t, "PUT", b.path(route), reader)
		answered <- response
	}()
	return writer, func() harness.Response { _ = writer.Close(); return <-answered }
}

func TestTransfersGoOnAcrossCheckpoints(t *testing.T) {
	const size = 64 << 20
	b, want := newBox(t, nil), digest(t, noise(size))
	body, finish := b.upload(file("big"))
	_, err := io.Copy(body, &checkpointing{Reader: noise(size), box: b, every: size / 4})
	must(t, err)
	finish().Expect(200)
	equal(t, b.shell("sha256sum < big"), want+"  -")

	// Unlike a file, an archive can't be asked for again from the middle.
	archive := tar.NewReader(&checkpointing{Reader: b.open("GET", "files/archive?format=tar", ""), box: b, every: size / 4})
	for header := new(tar.Header); !strings.HasSuffix(header.Name, "big"); {
		header, err = archive.Next()
		must(t, err)
	}
	equal(t, digest(t, archive), want)
}

// counting prints numbers until the file "stop" appears, and then the digest of all that it printed.
const counting = `python3 -c '
import hashlib, itertools, os, time
digest = hashlib.sha256()
for n in itertools.takewhile(lambda _: not os.path.exists("stop"), itertools.count()):
    digest.update((line := f"{n:200},").encode())
    print(line, end="", flush=True)
    time.sleep(0.001)
print("=" + digest.hexdigest() + ".", end="")'`

func expectWholeCount(t *testing.T, printed string) {
	t.Helper()
	numbers, want, _ := strings.Cut(printed, "=")
	equal(t, fmt.Sprintf("%x.", sha256.Sum256([]byte(numbers))), want)
}

func TestATerminalAndACommandGoOnAcrossCheckpoints(t *testing.T) {
	b := newBox(t, nil)
	route := b.background(object{"command": counting})
	stream := bufio.NewReader(b.open("GET", route+"/output", "", "Accept", "text/event-stream"))
	term := b.terminal("command=" + url.QueryEscape("stty raw -echo; echo ready; head -c 4 < /dev/tty > typed & "+counting+"; wait"))
	term.expect("ready\n")
	for _, key := range "keys" {
		written := b.read(route + "/output").NextOffset
		harness.Eventually(t, "the command prints more", func() bool { return b.read(route+"/output").NextOffset > written })
		term.press(string(key))
		b.checkpoint()
	}
	b.shell("touch stop")
	printed, _ := textUntilExit(t, stream)
	expectWholeCount(t, printed)
	shown := term.unread
	for !strings.HasSuffix(shown, ".") {
		_, data, err := term.socket.ReadMessage()
		must(t, err)
		shown += string(data)
	}
	expectWholeCount(t, shown)
	equal(t, b.shell("cat typed"), "keys")
}

func TestAForkLeavesAnUploadToItsParent(t *testing.T) {
	b := newBox(t, nil)
	body, finish := b.upload(file("data"))
	_, err := io.Copy(body, noise(1<<20))
	must(t, err)
	harness.Eventually(t, "the upload has begun", func() bool { return b.staged() == "1" })
	fork := box{t, b.g, b.g.Own(t, b.call("POST", "fork", nil).Expect(201).Object()["sessions"].([]any)[0].(object)["id"].(string))}
	harness.Eventually(t, "the fork has dropped it", func() bool { return fork.staged() == "0" })
	finish().Expect(200)
	equal(t, digest(t, b.open("GET", file("data"), "")), digest(t, noise(1<<20)))
	fork.call("GET", file("data"), nil).Expect(404)
}

// A fork does this to its parent's upload in a workspace that they share.
func TestAnUploadThatIsRemovedMeanwhileFails(t *testing.T) {
	b := newBox(t, nil)
	archive := append(tarOf(t), bytes.Repeat([]byte{0}, 1<<20)...)
	for route, staged := range map[string]string{file("data"): ".cellblock-upload-*", "files/archive": ".cellblock-upload-*/tree/first"} {
		body, finish := b.upload(route)
		_, err := body.Write(archive)
		must(t, err)
		harness.Eventually(t, "it is removed", func() bool { return *b.run(object{"command": "rm " + staged}).ExitCode == 0 })
		finish().Expect(409, "try again")
		equal(t, b.shell("ls -A"), "")
	}
}
