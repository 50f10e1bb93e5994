package audit

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/syslog"
	"net/url"
	"os"
	"strings"
)

const tailBytes = 4 * maxLineBytes

// A sink takes whole lines. After a failed Write, it is given the rest again.
type sink interface {
	io.WriteCloser
	Sync() error
}

// A fileSink follows its path when the file is rotated away.
type fileSink struct {
	*os.File
	midLine bool
}

func openForAppend(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
}

func (f *fileSink) Write(p []byte) (int, error) {
	held, _ := f.Stat()
	if named, _ := os.Stat(f.Name()); !f.midLine && !os.SameFile(held, named) {
		fresh, err := openForAppend(f.Name())
		if err != nil {
			return 0, err
		}
		_, _ = f.Sync(), f.Close()
		f.File = fresh
	}
	n, err := f.File.Write(p)
	if n > 0 {
		f.midLine = p[n-1] != '\n'
	}
	return n, err
}

// resume moves head on to the file's last record, and returns what to write
// first to account for anything after that record.
func (f *fileSink) resume(head *Head) ([]byte, error) {
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	tail := make([]byte, min(info.Size(), tailBytes))
	if _, err := f.ReadAt(tail, info.Size()-int64(len(tail))); err != nil {
		return nil, err
	}
	var scraps, mend []byte
	found, damaged := false, false
	for line := range bytes.Lines(tail) {
		e, err := parseLine(line)
		switch {
		case errors.Is(err, errNewer):
			return nil, err
		case err != nil:
			scraps, damaged = append(scraps, trimLine(line)...), true
		default:
			scraps, damaged, found = nil, false, true
			if e.Seq > head.Seq { // a file that is behind has been cut, which must stay visible
				*head = Head{Seq: e.Seq, Hash: e.Hash}
			}
		}
	}
	if !found && len(scraps) > 0 && (len(scraps) > maxLineBytes || scraps[0] != '{' && scraps[0] != 0) {
		return nil, errors.New("it holds something other than an audit log")
	}
	if f.midLine = len(tail) > 0 && tail[len(tail)-1] != '\n'; f.midLine {
		mend = []byte{'\n'}
	}
	if damaged {
		mend = head.extend(mend, Event{Type: torn, Bytes: int64(len(scraps)), Detail: digest(scraps)})
	}
	return mend, nil
}

type syslogSink struct{ *syslog.Writer }

func isSyslog(destination string) bool {
	return destination == "syslog" || strings.HasPrefix(destination, "syslog+")
}

func dialSyslog(destination string) (sink, error) {
	var network, address string
	if destination != "syslog" {
		parsed, err := url.Parse(strings.TrimPrefix(destination, "syslog+"))
		if err != nil || parsed.Host+parsed.Path == "" {
			return nil, errors.New("write it as syslog, syslog+tcp://HOST:PORT, syslog+udp://HOST:PORT or syslog+unixgram:///PATH")
		}
		network, address = parsed.Scheme, parsed.Host+parsed.Path
	}
	writer, err := syslog.Dial(network, address, syslog.LOG_INFO|syslog.LOG_AUTHPRIV, "cellblock")
	if err != nil {
		return nil, fmt.Errorf("reach syslog: %w", err)
	}
	return syslogSink{writer}, nil
}

func (s syslogSink) Write(p []byte) (written int, err error) {
	for line := range bytes.Lines(p) {
		if _, err := s.Writer.Write(line); err != nil {
			return written, err
		}
		written += len(line)
	}
	return written, nil
}

func (syslogSink) Sync() error { return nil }
