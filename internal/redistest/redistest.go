// Package redistest runs a real redis-server for a test. It is the server's own
// package, with no promise of stability.
package redistest

import (
	"bufio"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// A Server is a Redis on a Unix socket, with an append-only file, so it keeps
// its address and its data over a restart.
type Server struct {
	t       testing.TB
	dir     string
	options []string
	process *exec.Cmd
	exited  chan struct{}
}

// Start runs a server until the test ends. The options go to redis-server.
func Start(t testing.TB, options ...string) *Server {
	t.Helper()
	dir, err := os.MkdirTemp("", "redis") // t.TempDir can be too long for a socket
	if err != nil {
		t.Fatal(err)
	}
	s := &Server{t: t, dir: dir, options: options}
	t.Cleanup(func() {
		s.Stop()
		_ = os.RemoveAll(dir)
	})
	s.Restart()
	return s
}

// Socket is the path at which the server listens.
func (s *Server) Socket() string { return filepath.Join(s.dir, "socket") }

// URL is the server's address, for go-redis or the --redis flag.
func (s *Server) URL() string { return "unix://" + s.Socket() }

// Stop kills the server, if it runs, and waits for its end.
func (s *Server) Stop() {
	if s.process != nil {
		_ = s.process.Process.Kill() // it may have ended by itself
		<-s.exited
		s.process = nil
	}
}

// Restart stops the server if it runs, starts it and waits until it answers.
func (s *Server) Restart() {
	s.t.Helper()
	s.Stop()
	logFile := filepath.Join(s.dir, "log")
	process := exec.Command("redis-server", append([]string{
		"--port", "0", "--unixsocket", s.Socket(), "--dir", s.dir, "--logfile", logFile,
		"--save", "", "--appendonly", "yes", "--appendfsync", "no",
	}, s.options...)...)
	process.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := process.Start(); err != nil {
		s.t.Fatalf("start Redis (Debian's package is redis-server): %v", err)
	}
	exited := make(chan struct{})
	s.process, s.exited = process, exited
	go func() {
		_ = process.Wait()
		close(exited)
	}()
	deadline := time.After(time.Minute)
	for !s.answers() {
		select {
		case <-time.After(5 * time.Millisecond):
			continue
		case <-exited:
		case <-deadline:
		}
		log, _ := os.ReadFile(logFile)
		s.t.Fatalf("Redis did not start:\n%s", log)
	}
}

func (s *Server) answers() bool {
	conn, err := net.Dial("unix", s.Socket())
	if err != nil {
		return false
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(5 * time.Second))
	_, _ = io.WriteString(conn, "PING\r\n") // a failure shows in the reply
	reply, _ := bufio.NewReader(conn).ReadString('\n')
	return strings.HasPrefix(reply, "+PONG") || strings.HasPrefix(reply, "-NOAUTH")
}
