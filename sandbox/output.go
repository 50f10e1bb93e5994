package sandbox

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"sync"
	"time"
	"unicode"

	"golang.org/x/sys/unix"
)

const (
	detailBytes = 2000                  // of each log that goes into an error
	outputPause = 50 * time.Millisecond // between reads, so a flood costs little
)

// routineWarning matches what the Sentry says at every start.
var routineWarning = regexp.MustCompile(`\] (PERF:|--allow-suid is disabled|Host limit is lower)`)

func anyLine([]byte) bool { return true }

func sentryWarning(line []byte) bool { return line[0] == 'W' && !routineWarning.Match(line) }

// output keeps the end of a log that a sandbox can grow. Such a log is a FIFO,
// so it can't fill the disk, even with the gateway away.
type output struct {
	fifo *os.File
	keep func(line []byte) bool

	mu   sync.Mutex // guards last, and orders reads
	last []byte
}

func followOutput(path string, keep func(line []byte) bool) (*output, error) {
	if err := unix.Mkfifo(path, 0o600); err != nil && !errors.Is(err, os.ErrExist) {
		return nil, fmt.Errorf("make %s: %w", path, err)
	}
	fifo, err := os.OpenFile(path, os.O_RDWR|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	raw, err := fifo.SyscallConn()
	if err != nil {
		return nil, err
	}
	o := &output{fifo: fifo, keep: keep}
	go func() {
		for raw.Read(o.drain) == nil {
			time.Sleep(outputPause)
		}
	}()
	return o, nil
}

// drain reads up to a FIFO's capacity, and reports whether there was anything.
func (o *output) drain(fd uintptr) bool {
	if !readable(fd) {
		return false
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	buffer := make([]byte, 64<<10)
	n, _ := unix.Read(int(fd), buffer)
	for line := range bytes.Lines(buffer[:max(0, n)]) {
		if o.keep(line) {
			o.last = append(o.last, line[max(0, len(line)-detailBytes):]...)
			o.last = o.last[max(0, len(o.last)-detailBytes):]
		}
	}
	return true
}

func (o *output) tail() string {
	if o == nil {
		return ""
	}
	if raw, err := o.fifo.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { o.drain(fd) })
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	return clip(string(o.last))
}

func (o *output) close() {
	if o != nil {
		_ = o.fifo.Close()
	}
}

// readHead gives the start of a file, or "" if there is none.
func readHead(path string, limit int64) string {
	f, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer func() { _ = f.Close() }()
	text, _ := io.ReadAll(io.LimitReader(f, limit))
	return string(text)
}

// clip makes untrusted text short, valid UTF-8 and safe for a terminal.
func clip(text string) string {
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return -1
		}
		return r
	}, text[:min(len(text), detailBytes)]))
}
