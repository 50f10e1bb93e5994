package ports_test

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/e2e/harness"
)

func (b box) cli(args ...string) *exec.Cmd {
	return exec.CommandContext(b.t.Context(), harness.Binary(b.t), append(args, "--url", b.g.URL, "--token", harness.Token)...)
}

func reverses(t *testing.T, conn interface {
	io.ReadWriteCloser
	CloseWrite() error
}) {
	t.Helper()
	defer conn.Close()
	sent := make([]byte, 3<<20)
	_, _ = rand.Read(sent)
	_, err := conn.Write(sent)
	must(t, errors.Join(err, conn.CloseWrite()))
	got, err := io.ReadAll(conn)
	if slices.Reverse(got); err != nil || !bytes.Equal(got, sent) {
		t.Errorf("%d bytes came back as %d others: %v", len(sent), len(got), err)
	}
}

func testForwarding(t *testing.T, b box) {
	if _, err := b.DialPort(t.Context(), 5432); !errors.Is(err, client.ErrConflict) || !strings.Contains(err.Error(), "nothing is listening on port 5432") {
		t.Errorf("dialling a port without a server gave %v", err)
	}
	b.run("serve_reversed(5432)")
	forward := b.cli("forward", b.ID(), "5432", "--listen", "0")
	stdout, err := forward.StdoutPipe()
	must(t, errors.Join(err, forward.Start()))
	line, err := bufio.NewReader(stdout).ReadString('\n')
	must(t, err)
	for range 2 {
		conn, err := net.Dial("tcp", strings.Fields(line)[1])
		must(t, err)
		reverses(t, conn.(*net.TCPConn))
	}
	must(t, errors.Join(forward.Process.Signal(os.Interrupt), forward.Wait()))

	address, err := b.cli("port", b.ID(), "8000").Output()
	must(t, err)
	b.visit(200, strings.TrimSpace(string(address)))
	list, err := b.cli("port", b.ID()).Output()
	must(t, errors.Join(err, b.cli("port", b.ID(), "8000", "--close").Run()))
	harness.Contains(t, string(list), "5432", "closed", "private", string(address))
	b.visit(403, strings.TrimSpace(string(address)))
}

func TestConnectionsAreBounded(t *testing.T) {
	b := newBox(t, harness.Shared(t))
	b.run("held = socket.create_server(('127.0.0.1', 9000), backlog=512)")
	var first *client.PortConn
	for range 256 {
		conn, err := b.DialPort(t.Context(), 9000)
		must(t, err)
		defer conn.Close()
		first = conn
	}
	port := b.open(8000, nil)
	harness.Contains(t, b.visit(503, port.URL).text, "limit of 256 connections")
	must(t, first.Close())
	harness.Eventually(t, "there is room again", func() bool {
		response := b.send("GET", port.URL, nil)
		defer response.Body.Close()
		return response.StatusCode == 200
	})
}
