package audit

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newConfig(t *testing.T) Config {
	dir := t.TempDir()
	return Config{Destination: filepath.Join(dir, "audit.log"), StateFile: filepath.Join(dir, "state"), Log: slog.New(slog.DiscardHandler)}
}

func open(t *testing.T, config Config) *Log {
	t.Helper()
	l, err := Open(config)
	check(t, err)
	t.Cleanup(func() { check(t, l.Close()) })
	return l
}

// run opens the log, records events, closes it, and returns the file.
func run(t *testing.T, config Config, events int) []byte {
	t.Helper()
	l := open(t, config)
	for i := range events {
		l.Record(Event{Type: Execution, Execution: uint64(i), CodeHash: HashCode("1+1")})
	}
	check(t, l.Close())
	content, _ := os.ReadFile(config.Destination) // syslog has none
	return content
}

func intact(t *testing.T, records uint64, paths ...string) Report {
	t.Helper()
	report, err := Verify("", paths...)
	if err != nil || report.First != 1 || report.Head.Seq != records {
		t.Fatalf("got %v, %v; want %d records", report, err, records)
	}
	return report
}

func TestChainOutlivesRestartsAndRotation(t *testing.T) {
	config := newConfig(t)
	path := config.Destination
	run(t, config, 2)
	check(t, os.Remove(config.StateFile))
	l := open(t, config)
	if _, err := Open(config); err == nil {
		t.Error("the log was opened twice")
	}
	l.Record(Event{Type: Session})
	check(t, l.Flush(t.Context()))
	intact(t, 3, path)
	check(t, os.Rename(path, path+".2"))
	l.Record(Event{Type: Session})
	check(t, errors.Join(l.Close(), os.Rename(path, path+".1")))
	run(t, config, 2)
	if report := intact(t, 6, path+".2", path+".1", path); !strings.Contains(report.String(), report.Head.Hash) {
		t.Errorf("%q lacks the head", report)
	}
	if _, err := Verify("", path+".2", path); err == nil {
		t.Error("a missing file went unnoticed")
	}
}

func TestAnyChangeIsFoundAtItsLine(t *testing.T) {
	config := newConfig(t)
	content := run(t, config, 5)
	head := intact(t, 5, config.Destination).Head.Hash
	expectBad := func(changed []byte, line int) {
		t.Helper()
		check(t, os.WriteFile(config.Destination, changed, 0o600))
		_, err := Verify("", config.Destination)
		if bad, ok := errors.AsType[*BadLine](err); !ok || bad.Line != line {
			t.Fatalf("got %v, want line %d of\n%s", err, line, changed)
		}
	}
	random := rand.New(rand.NewPCG(5, 6))
	for range 300 {
		changed, at := slices.Clone(content), random.IntN(len(content))
		changed[at] ^= 1 << random.IntN(8)
		expectBad(changed, 1+bytes.Count(content[:at], []byte("\n")))
	}
	lines := slices.Collect(bytes.Lines(content))
	expectBad(slices.Concat(lines[0], lines[2]), 2)
	expectBad(slices.Concat(lines[0], lines[1], lines[1]), 3)

	check(t, os.WriteFile(config.Destination, append([]byte("\ufeff"), bytes.ReplaceAll(content, []byte("\n"), []byte("\r\n"))...), 0o600))
	_, err := Verify(head, config.Destination)
	check(t, errors.Join(err, os.WriteFile(config.Destination, lines[0], 0o600)))
	if _, err := Verify(head, config.Destination); err == nil {
		t.Error("a cut end went unnoticed")
	}
	expectBad(run(t, config, 1), 2)
}

func TestTornLineIsKeptAndExplained(t *testing.T) {
	for _, missing := range []int{1, 2, 90} {
		config := newConfig(t)
		content := run(t, config, 2)
		content = content[:len(content)-missing]
		check(t, errors.Join(os.WriteFile(config.Destination, content, 0o600), os.Remove(config.StateFile)))
		if !bytes.HasPrefix(run(t, config, 1), content) {
			t.Error("the log was rewritten")
		}
		if report := intact(t, 3, config.Destination); report.Torn != min(1, missing-1) {
			t.Errorf("without %d bytes: %v", missing, report)
		}
	}
}

func TestEventsWaitOrAreCountedWhileWritesFail(t *testing.T) {
	config := newConfig(t)
	l := open(t, config)
	check(t, errors.Join(os.Remove(config.Destination), os.Mkdir(config.Destination, 0o700)))
	l.Record(Event{Type: Session})
	if l.Flush(t.Context()) == nil {
		t.Fatal("Flush hid a failure")
	}
	var writers sync.WaitGroup
	for range 4 {
		writers.Go(func() {
			for range maxWaiting/4 + 5 {
				l.Record(Event{Type: Connection})
			}
		})
	}
	writers.Wait()
	check(t, os.Remove(config.Destination))
	check(t, l.Flush(t.Context()))
	if report := intact(t, 1+maxWaiting+1, config.Destination); report.Lost != 20 {
		t.Error(report)
	}
}

func TestTextStaysText(t *testing.T) {
	config := newConfig(t)
	l := open(t, config)
	l.Record(Event{Type: File, Path: "a\n\x1b[2J\xff\",\"hash\":\"", Detail: strings.Repeat("é", 1<<20), Time: time.Unix(1<<40, 0)})
	check(t, l.Close())
	intact(t, 1, config.Destination)
	if content := run(t, config, 0); len(content) > 1024 || bytes.ContainsAny(content, "\x1b") {
		t.Errorf("the log is %q", content)
	}
}

func TestOtherFilesAreLeftAlone(t *testing.T) {
	for content, want := range map[string]string{`{"v":2}` + "\n": "version 2", "my notes\n": "other than an audit log"} {
		config := newConfig(t)
		check(t, os.WriteFile(config.Destination, []byte(content), 0o600))
		if _, err := Open(config); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q gave %v", content, err)
		}
	}
}

func TestSyslog(t *testing.T) {
	server, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	check(t, err)
	defer server.Close()
	config := newConfig(t)
	path := config.Destination
	config.Destination = "syslog+tcp://" + server.Addr().String()
	var records string
	for range 2 {
		run(t, config, 2)
		conn, err := server.Accept()
		check(t, err)
		for lines := bufio.NewScanner(conn); lines.Scan(); {
			_, record, _ := strings.Cut(lines.Text(), "]: ")
			records += record + "\n"
		}
		check(t, conn.Close())
	}
	check(t, os.WriteFile(path, []byte(records), 0o600))
	intact(t, 4, path)
}

func TestNoLog(t *testing.T) {
	l := open(t, Config{})
	if l != nil {
		t.Error("got a log with no destination")
	}
	l.Record(Event{Type: Session})
	check(t, l.Flush(t.Context()))
}
