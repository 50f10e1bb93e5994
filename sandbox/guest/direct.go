package guest

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"net"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/cellblock/cellblock/internal/wire"
)

// Besides a channel's name, a record from the kernel can begin with these.
const (
	textRecord   = "text"   // a stream message, with its name and its bare text for metadata and content
	zeromqRecord = "zeromq" // requests are to come over ZeroMQ from now on
)

const (
	mergedTextBytes = 64 << 10
	readBufferBytes = 128 << 10
)

// direct is the quick way to a tuned kernel. The main shell's requests go on a
// socket, and messages come back through a ring. A record on either is a count of
// parts, their lengths and the parts; numbers are little-endian uint64.
type direct struct {
	listener      *net.UnixListener
	requests      chan [][]byte
	takesRequests atomic.Bool
}

func (d *direct) listen(path string) (err error) {
	d.requests = make(chan [][]byte, sendQueueLength)
	d.listener, err = listenForUser(path)
	return err
}

func listenForUser(path string) (*net.UnixListener, error) {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		return nil, err
	}
	return listener, os.Chown(path, userID, userID)
}

// offer serves the first connection, if one comes before withdraw.
func (d *direct) offer(alive context.Context, readers *sync.WaitGroup, receive func(parts [][]byte, size int64)) {
	if d.listener == nil {
		return
	}
	readers.Go(func() {
		conn, err := d.listener.AcceptUnix()
		d.withdraw()
		if err != nil {
			return
		}
		defer conn.Close()
		output, files, err := newRing()
		if err != nil {
			return
		}
		defer output.close()
		defer context.AfterFunc(alive, output.end)()
		d.takesRequests.Store(true)
		defer d.takesRequests.Store(false)
		_, _, err = conn.WriteMsgUnix([]byte{1}, unix.UnixRights(int(files[0].Fd()), int(files[1].Fd())), nil)
		if errors.Join(err, files[0].Close(), files[1].Close()) == nil {
			go d.write(alive, conn, output)
			d.read(output, receive)
		}
	})
}

func (d *direct) withdraw() {
	if d.listener != nil {
		_ = d.listener.Close()
	}
}

// send reports whether the message goes this way.
func (d *direct) send(alive context.Context, parts [][]byte) bool {
	if !d.takesRequests.Load() || wire.Channel(parts[0]) != wire.Shell ||
		bytes.Contains(parts[1], []byte("subshell_id")) && wire.Text(parts[1], "subshell_id") != "" {
		return false
	}
	select {
	case d.requests <- parts[1:]:
	case <-alive.Done():
	}
	return true
}

func (d *direct) write(alive context.Context, conn net.Conn, output *ring) {
	for {
		select {
		case parts := <-d.requests:
			output.expect(requestLook)
			if _, err := conn.Write(encodeRecord(parts)); err != nil {
				return
			}
		case <-alive.Done():
			return
		}
	}
}

// read passes messages on, joining the prints that have piled up.
func (d *direct) read(output *ring, receive func(parts [][]byte, size int64)) {
	var text [][]byte
	release := func() {
		if text != nil {
			text[0], text[3], text[4] = []byte(wire.IOPub), []byte("{}"), wire.StreamContent(string(text[3]), text[4])
			receive(text, int64(len(text[1])+len(text[2])+len(text[3])+len(text[4])))
			text = nil
		}
	}
	defer release()
	output.beforeRead = func() (isPrinting bool) {
		defer release()
		return text != nil
	}
	reader := bufio.NewReaderSize(output, readBufferBytes)
	for {
		parts, size, err := readRecord(reader, maxKernelMessageBytes)
		switch {
		case err != nil:
			return
		case len(parts) == 1 && string(parts[0]) == zeromqRecord:
			d.takesRequests.Store(false)
		case len(parts) < 5:
		case string(parts[0]) != textRecord || len(parts) > 5 || size > maxKernelMessageBytes:
			release()
			receive(parts, size)
		case text == nil || !joinText(text, parts):
			release()
			text = parts
		}
	}
}

// joinText adds next's text to first's, if they are of one stream and one cell.
func joinText(first, next [][]byte) bool {
	if len(first[4])+len(next[4]) > mergedTextBytes || !bytes.Equal(first[3], next[3]) || !bytes.Equal(first[2], next[2]) {
		return false
	}
	first[4] = append(first[4], next[4]...)
	return true
}

func encodeRecord(parts [][]byte) []byte {
	out := binary.LittleEndian.AppendUint64(nil, uint64(len(parts)))
	for _, part := range parts {
		out = binary.LittleEndian.AppendUint64(out, uint64(len(part)))
	}
	return bytes.Join(append([][]byte{out}, parts...), nil)
}

// readRecord reads one record. Parts past the limits are skipped, and size is
// then over limit.
func readRecord(reader io.Reader, limit int64) (parts [][]byte, size int64, err error) {
	var number [8]byte
	next := func() int64 {
		_, err = io.ReadFull(reader, number[:])
		return int64(min(binary.LittleEndian.Uint64(number[:]), math.MaxInt64>>16))
	}
	count := next()
	lengths := make([]int64, 0, 8)
	var surplus int64
	for i := int64(0); i < count && err == nil; i++ {
		if length := next(); i < wire.MaxBuffers+5 {
			lengths = append(lengths, length)
		} else {
			surplus = min(surplus+length, math.MaxInt64>>16)
		}
	}
	parts = make([][]byte, len(lengths))
	for i := 0; i < len(lengths) && err == nil; i++ {
		if size += lengths[i]; size > limit {
			_, err = io.CopyN(io.Discard, reader, lengths[i])
		} else {
			parts[i] = make([]byte, lengths[i])
			_, err = io.ReadFull(reader, parts[i])
		}
	}
	if err == nil && count > int64(len(lengths)) {
		size = max(size+surplus, limit+1)
		_, err = io.CopyN(io.Discard, reader, surplus)
	}
	return parts, size, err
}
