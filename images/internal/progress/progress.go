// Package progress shows how a build is going. It is the server's own, not a public API.
package progress

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"
	"unicode"

	"golang.org/x/sys/unix"
)

const (
	redrawInterval = 100 * time.Millisecond
	reportInterval = 10 * time.Second
	reportColumns  = 120
	eraseLine      = "\r\x1b[K"
)

// Display prints one line for each step. On a terminal it also keeps a live line below them,
// with the time so far and the latest detail; elsewhere a long step gets that line now and then.
// It is safe for concurrent use.
type Display struct {
	out     io.Writer
	columns int // 0 unless out is a terminal
	started time.Time
	say     func(string) // in place of out
	stop    chan struct{}
	redraws sync.WaitGroup

	mu      sync.Mutex // guards these and writes to out
	detail  string
	printed time.Time // when the last line that stays was
}

// New starts a display on out, which may be nil. Close it when the work ends.
func New(out io.Writer) *Display {
	if out == nil {
		out = io.Discard
	}
	return start(out, terminalColumns(out))
}

// To starts a display that only passes its steps on.
func To(say func(string)) *Display {
	return &Display{out: io.Discard, say: say, stop: make(chan struct{})}
}

func start(out io.Writer, columns int) *Display {
	d := &Display{out: out, columns: columns, started: time.Now(), stop: make(chan struct{})}
	if columns > 0 {
		d.redraws.Go(func() { d.every(redrawInterval, d.redrawLocked) })
	} else {
		d.redraws.Go(func() { d.every(time.Second, d.reportLocked) })
	}
	return d
}

// Step prints a line that stays.
func (d *Display) Step(format string, args ...any) {
	if d.say != nil {
		d.say(fmt.Sprintf(format, args...))
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.detail, d.printed = "", time.Now()
	d.replaceLiveLineLocked(fmt.Sprintf("[%s] %s\n", d.elapsed(), fmt.Sprintf(format, args...)))
}

// Detail sets the text of the live line.
func (d *Display) Detail(text string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.detail = text
}

// Close removes the live line.
func (d *Display) Close() {
	close(d.stop)
	d.redraws.Wait()
	d.mu.Lock()
	defer d.mu.Unlock()
	d.replaceLiveLineLocked("")
}

func (d *Display) every(interval time.Duration, showLocked func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-d.stop:
			return
		case <-ticker.C:
			d.mu.Lock()
			showLocked()
			d.mu.Unlock()
		}
	}
}

func (d *Display) liveLine() string { return fmt.Sprintf("[%s]   %s", d.elapsed(), d.detail) }

// redrawLocked leaves the last column free: a line that wraps can't be erased.
func (d *Display) redrawLocked() { d.replaceLiveLineLocked(fit(d.liveLine(), d.columns-1)) }

// reportLocked prints no detail twice.
func (d *Display) reportLocked() {
	if d.detail != "" && time.Since(d.printed) >= reportInterval {
		d.replaceLiveLineLocked(fit(d.liveLine(), reportColumns) + "\n")
		d.detail, d.printed = "", time.Now()
	}
}

func (d *Display) replaceLiveLineLocked(text string) {
	if d.columns > 0 {
		text = eraseLine + text
	}
	_, _ = io.WriteString(d.out, text) // a broken display must not fail a build
}

func (d *Display) elapsed() string {
	seconds := int(time.Since(d.started).Seconds())
	return fmt.Sprintf("%d:%02d", seconds/60, seconds%60)
}

// fit cuts text to at most width characters, each of them one column wide and harmless to a terminal.
func fit(text string, width int) string {
	text = strings.Map(func(r rune) rune {
		if r > unicode.MaxASCII || !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, text)
	return text[:min(len(text), width)]
}

func terminalColumns(out io.Writer) int {
	file, ok := out.(*os.File)
	if !ok || os.Getenv("TERM") == "dumb" {
		return 0
	}
	size, err := unix.IoctlGetWinsize(int(file.Fd()), unix.TIOCGWINSZ)
	if err != nil {
		return 0
	}
	return int(size.Col)
}
