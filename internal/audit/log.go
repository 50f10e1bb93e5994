package audit

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/gofrs/flock"

	"github.com/cellblock/cellblock/internal/wait"
)

const (
	maxWaiting = 16 << 10
	// gatherTime lets events share a write and an fsync.
	gatherTime    = 50 * time.Millisecond
	retryTime     = time.Second
	closePatience = 10 * time.Second
)

// Config says where a log goes.
type Config struct {
	// Destination is a file's path, "syslog", or a syslog server as in "syslog+tcp://host:514".
	Destination string
	// StateFile keeps the chain's head, for when the destination can't tell it:
	// with syslog, and after a rotation while the gateway was stopped.
	StateFile string
	// Log hears of failed writes and lost events.
	Log *slog.Logger
}

type state struct {
	Version int `json:"v"`
	Head
}

// A Log is safe for concurrent use. A nil Log does nothing.
type Log struct {
	log     *slog.Logger
	wake    chan struct{}
	flushes chan chan error
	stop    chan struct{}

	mu      sync.Mutex
	waiting []Event
	dropped int64
	closed  bool

	// The writing goroutine owns these.
	sink      sink
	lock      *flock.Flock // on the state file
	state     *os.File
	head      Head
	unwritten []byte
	unsynced  bool
}

// Open goes on with the destination's chain. An empty destination gives a nil Log.
func Open(config Config) (*Log, error) {
	if config.Destination == "" {
		return nil, nil
	}
	l := &Log{
		log: cmp.Or(config.Log, slog.Default()), wake: make(chan struct{}, 1), flushes: make(chan chan error), stop: make(chan struct{}),
		lock: flock.New(config.StateFile),
	}
	if err := l.open(config); err != nil {
		l.release()
		return nil, fmt.Errorf("open the audit log %s: %w", config.Destination, err)
	}
	l.wake <- struct{}{}
	go l.run()
	return l, nil
}

func (l *Log) open(config Config) (err error) {
	if l.state, err = os.OpenFile(config.StateFile, os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		return fmt.Errorf("its state file: %w", err)
	}
	if isLocked, err := l.lock.TryLock(); err != nil {
		return fmt.Errorf("lock its state file: %w", err)
	} else if !isLocked {
		return errors.New("another gateway is writing it")
	}
	var saved state
	if err := json.NewDecoder(l.state).Decode(&saved); err != nil && err != io.EOF {
		return fmt.Errorf("its state file %s is damaged: %w", config.StateFile, err)
	}
	if saved.Version > version {
		return errNewer
	}
	if l.head = saved.Head; isSyslog(config.Destination) {
		l.sink, err = dialSyslog(config.Destination)
		return err
	}
	file, err := openForAppend(config.Destination)
	if err != nil {
		return err
	}
	sink := &fileSink{File: file}
	l.sink = sink
	l.unwritten, err = sink.resume(&l.head)
	return err
}

// Record queues an event and never waits. If the queue is full, the event is
// counted, and the log says how many it lost.
func (l *Log) Record(event Event) {
	if l == nil {
		return
	}
	event.bound()
	l.mu.Lock()
	closed, firstDrop := l.closed, false
	if !closed && len(l.waiting) < maxWaiting {
		l.waiting = append(l.waiting, event)
	} else {
		l.dropped++
		firstDrop = l.dropped == 1
	}
	l.mu.Unlock()
	if closed || firstDrop {
		l.log.Error("The audit log is losing events", "closed", closed, "type", event.Type)
	}
	wait.Wake(l.wake)
}

// Flush returns once all that was recorded before it is durable, or says why it isn't.
func (l *Log) Flush(ctx context.Context) error {
	if l == nil {
		return nil
	}
	result := make(chan error, 1)
	for flushes := l.flushes; ; flushes = nil {
		select {
		case flushes <- result:
		case err := <-result:
			return err
		case <-l.stop:
			return errors.New("the audit log is closed")
		case <-ctx.Done():
			return fmt.Errorf("flush the audit log: %w", context.Cause(ctx))
		}
	}
}

// Close flushes the log and lets go of it. It can be called again.
func (l *Log) Close() error {
	if l == nil {
		return nil
	}
	l.mu.Lock()
	again := l.closed
	l.closed = true
	l.mu.Unlock()
	if again {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), closePatience)
	defer cancel()
	err := l.Flush(ctx)
	close(l.stop)
	// Now, even if the writer is stuck, so that the log can be opened again.
	_, _ = l.state.Close(), l.lock.Close()
	return err
}

func (l *Log) release() {
	_, _ = l.state.Close(), l.lock.Close()
	if l.sink != nil {
		_ = l.sink.Close()
	}
}

func (l *Log) run() {
	defer l.release()
	var due <-chan time.Time
	var failure error
	for {
		var result chan error
		select {
		case <-l.stop:
			return
		case <-l.wake:
			if due == nil {
				due = time.After(gatherTime)
			}
			continue
		case <-due:
		case result = <-l.flushes:
		}
		err := l.write()
		if due = nil; err != nil {
			due = time.After(retryTime)
			if failure == nil {
				l.log.Error("The audit log can't be written; events wait in memory", "error", err)
			}
		}
		if failure = err; result != nil {
			result <- err
		}
	}
}

func (l *Log) write() error {
	if err := l.drain(); err != nil { // first, so that memory stays bounded while the sink fails
		return err
	}
	l.mu.Lock()
	events, dropped := l.waiting, l.dropped
	l.waiting, l.dropped = nil, 0
	l.mu.Unlock()
	if dropped > 0 {
		events = append(events, Event{Type: lost, Count: dropped})
	}
	for _, event := range events {
		l.unwritten = l.head.extend(l.unwritten, event)
	}
	if err := l.drain(); err != nil || !l.unsynced {
		return err
	}
	// The state follows the log, so a crash never leaves it ahead.
	if err := l.sink.Sync(); err != nil {
		return err
	}
	saved, _ := json.Marshal(state{version, l.head}) // always encodes
	_, err := l.state.WriteAt(saved, 0)
	err = errors.Join(err, l.state.Sync())
	l.unsynced = err != nil
	return err
}

func (l *Log) drain() error {
	if len(l.unwritten) == 0 {
		return nil
	}
	n, err := l.sink.Write(l.unwritten)
	if l.unwritten, l.unsynced = l.unwritten[n:], true; err == nil {
		l.unwritten = nil
	}
	return err
}
