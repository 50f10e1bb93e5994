package guest

import (
	"context"
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	outputPipeBytes = 1 << 20
	pipeReadBytes   = 256 << 10
	// floodPause is how long prints pile up once they come faster than that.
	floodPause = 2 * time.Millisecond
)

// An outputPipe is the reading end of a tuned kernel's output. Waking a reader
// costs a writer far more than writing, so during a flood of prints the pipe is
// taken out of Go's poller and read at intervals.
type outputPipe struct {
	// beforeRead reports whether the last thing read was a print.
	beforeRead func() (isPrinting bool)

	alive      context.Context
	fd         int
	polled     *os.File // a copy of fd, or nil during a flood
	stopWaking func() bool
	lastPrint  time.Time
	lastSize   int
	afterDeath int // bytes read since the kernel ended
}

func newOutputPipe(alive context.Context) (p *outputPipe, writeEnd int, err error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, 0, err
	}
	_, _ = unix.FcntlInt(uintptr(ends[0]), unix.F_SETPIPE_SZ, outputPipeBytes) // a smaller one is only slower
	if err := unix.SetNonblock(ends[0], true); err != nil {
		return nil, 0, errors.Join(err, unix.Close(ends[0]), unix.Close(ends[1]))
	}
	return &outputPipe{alive: alive, fd: ends[0]}, ends[1], nil
}

func (p *outputPipe) Read(into []byte) (n int, err error) {
	defer func() { p.lastSize = n }()
	if p.beforeRead() {
		if time.Since(p.lastPrint) < floodPause && p.lastSize < pipeReadBytes/2 {
			p.unpoll()
			time.Sleep(floodPause)
		}
		p.lastPrint = time.Now()
	}
	for p.alive.Err() == nil {
		if p.polled != nil {
			if n, err = p.polled.Read(into); !errors.Is(err, os.ErrDeadlineExceeded) {
				return n, err
			}
		} else if n, _ = unix.Read(p.fd, into); n > 0 {
			return n, nil
		} else if err := p.poll(); err != nil {
			return 0, err
		}
	}
	// What the kernel left is still wanted, but not what a child of it goes on writing.
	if n, _ = unix.Read(p.fd, into); n <= 0 || p.afterDeath > outputPipeBytes {
		return 0, io.EOF
	}
	p.afterDeath += n
	return n, nil
}

func (p *outputPipe) poll() error {
	fd, err := unix.FcntlInt(uintptr(p.fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), "kernel output")
	p.polled = file
	p.stopWaking = context.AfterFunc(p.alive, func() { _ = file.SetReadDeadline(time.Unix(1, 0)) })
	return nil
}

func (p *outputPipe) unpoll() {
	if p.polled != nil {
		p.stopWaking()
		_ = p.polled.Close()
		p.polled = nil
	}
}

func (p *outputPipe) close() {
	p.unpoll()
	_ = unix.Close(p.fd)
}
