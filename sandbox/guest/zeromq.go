package guest

import (
	"bufio"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/go-zeromq/zmq4"
	"github.com/go-zeromq/zmq4/security/null"
	"golang.org/x/sys/unix"

	"github.com/cellblock/cellblock/internal/wire"
)

const (
	// maxKernelMessageBytes is above the link's limit, as a long print is split.
	maxKernelMessageBytes = 4 * wire.MaxMessageBytes
	sendQueueLength       = 1024
	delimiter             = "<IDS|MSG>"
)

var ports = map[wire.Channel]int{wire.Shell: 1, wire.IOPub: 2, wire.Stdin: 3, wire.Control: 4}

// A connectionFile tells the kernel where to listen: on Unix sockets, which are
// quicker than gVisor's loopback.
type connectionFile struct {
	path, prefix, key string
	portBase          int // 0 but for kernels that know nothing else than TCP
	direct            *direct
	descriptors       *net.UnixListener // where a kernel can ask to have them read
}

// withdraw ends the offers. A kernel takes them up before it binds its sockets, so
// user code never can.
func (c connectionFile) withdraw() {
	c.direct.withdraw()
	if c.descriptors != nil {
		_ = c.descriptors.Close()
	}
}

// keepForRoot shuts the user out, since the key lets anyone run code.
func (c connectionFile) keepForRoot() error {
	dir := filepath.Dir(c.path)
	return errors.Join(os.Lchown(dir, 0, 0), os.Chmod(dir, 0o700), os.Lchown(c.path, 0, 0))
}

// remove is for a kernel that has ended. What the user has added to the folder may keep it there.
func (c connectionFile) remove() {
	dir := filepath.Dir(c.path)
	_ = os.Lchown(dir, os.Geteuid(), os.Getegid())
	_ = os.RemoveAll(dir)
}

const (
	// tcpPortBase is below gVisor's ephemeral ports, which begin at 16000, and away
	// from those that servers favour.
	tcpPortBase  = 12170
	portsPerSlot = 5
)

func writeConnectionFile(tcp bool, slot int) (connectionFile, error) {
	dir := filepath.Join(runDir, rand.Text()[:8])
	c := connectionFile{path: filepath.Join(dir, "kernel.json"), prefix: filepath.Join(dir, "socket"), key: rand.Text()}
	fields := map[string]any{"transport": "ipc", "ip": c.prefix, "key": c.key, "signature_scheme": "hmac-sha256", "hb_port": 5}
	if tcp {
		c.portBase = tcpPortBase + slot*portsPerSlot
		fields["transport"], fields["ip"], fields["hb_port"] = "tcp", "127.0.0.1", c.portBase+5
	}
	for channel, port := range ports {
		fields[string(channel)+"_port"] = c.portBase + port
	}
	err := os.MkdirAll(dir, 0o755)
	c.direct = &direct{}
	if !tcp {
		path := filepath.Join(dir, "direct")
		fields["cellblock_socket"] = path
		err = errors.Join(err, c.direct.listen(path))
	}
	path := filepath.Join(dir, "descriptors")
	fields["cellblock_descriptors"] = path
	var listenErr error
	c.descriptors, listenErr = listenForUser(path)
	body, encodingErr := json.Marshal(fields)
	err = errors.Join(err, listenErr, encodingErr, os.WriteFile(c.path, body, 0o600),
		os.Chown(c.path, userID, userID), os.Chown(dir, userID, userID))
	if err != nil {
		c.withdraw()
		return c, fmt.Errorf("write the connection file: %w", err)
	}
	return c, nil
}

// sockets are the four ZeroMQ connections to a kernel.
type sockets struct {
	connection connectionFile
	queues     map[wire.Channel]chan [][]byte
	readers    sync.WaitGroup

	mu    sync.Mutex // held while connecting
	conns []net.Conn
}

func newSockets(connection connectionFile) *sockets {
	s := &sockets{connection: connection, queues: map[wire.Channel]chan [][]byte{}}
	for _, channel := range []wire.Channel{wire.Shell, wire.Stdin, wire.Control} {
		s.queues[channel] = make(chan [][]byte, sendQueueLength)
	}
	return s
}

// connect dials each socket as soon as the kernel has made it.
func (s *sockets) connect(alive context.Context, receive func(parts [][]byte, size int64)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.connection.direct.offer(alive, &s.readers, receive)
	defer s.connection.withdraw()
	for channel, port := range ports {
		conn, err := s.connection.dialWhenReady(alive, port)
		if err != nil {
			return err
		}
		s.conns = append(s.conns, conn)
		kind := zmq4.Dealer
		if channel == wire.IOPub {
			kind = zmq4.Sub
		}
		// One identity for all, since input_request goes to the shell's sender.
		socket, err := zmq4.Open(conn, null.Security(), kind, zmq4.SocketIdentity("cellblock"), false, nil)
		if err != nil {
			return err
		}
		if channel != wire.IOPub {
			go s.write(alive, channel, conn)
		} else if err := socket.SendMsg(zmq4.NewMsg([]byte{1})); err != nil { // subscribe to everything
			return err
		}
		s.readers.Go(func() { readMessages(conn, channel, receive) })
	}
	return nil
}

func (c connectionFile) dialWhenReady(alive context.Context, port int) (net.Conn, error) {
	path := fmt.Sprintf("%s-%d", c.prefix, port)
	for alive.Err() == nil {
		if c.portBase != 0 {
			if conn, err := net.Dial("tcp", fmt.Sprintf("127.0.0.1:%d", c.portBase+port)); err == nil {
				return conn, nil
			}
		}
		if conn, err := dialSocketAt(path); err == nil {
			return conn, nil
		}
		time.Sleep(10 * time.Millisecond)
	}
	return nil, alive.Err()
}

// dialSocketAt follows no link of the user's, which could lead through the guest's own descriptors to the host.
func dialSocketAt(path string) (net.Conn, error) {
	found, err := os.OpenFile(path, unix.O_PATH|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	defer found.Close()
	var stat unix.Stat_t
	if err := unix.Fstat(int(found.Fd()), &stat); err != nil || stat.Mode&unix.S_IFMT != unix.S_IFSOCK {
		return nil, errors.Join(err, unix.ENOTSOCK)
	}
	if path = fmt.Sprintf("/proc/self/fd/%d", found.Fd()); stat.Uid == 0 { // a kernel of root's
		return net.Dial("unix", path)
	}
	return dialAsUser(path)
}

// dialAsUser borrows the user's right to write to a socket. The socket must stay
// the user's, since a kernel's debugger dials the kernel too.
func dialAsUser(path string) (net.Conn, error) {
	runtime.LockOSThread() // credentials are a thread's
	defer runtime.UnlockOSThread()
	if err := unix.Setfsuid(userID); err != nil { // any other id would let the user signal the guest
		return nil, err
	}
	defer func() { _ = unix.Setfsuid(0) }() // a return to the effective uid can't fail
	return net.Dial("unix", path)
}

// close lets the readers take what a dead kernel left, for at most wait.
func (s *sockets) close(wait time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, conn := range s.conns {
		_ = conn.SetReadDeadline(time.Now().Add(wait))
	}
	s.readers.Wait()
	for _, conn := range s.conns {
		_ = conn.Close()
	}
}

func (s *sockets) send(alive context.Context, parts [][]byte) {
	if s.connection.direct.send(alive, parts) {
		return
	}
	if queue, known := s.queues[wire.Channel(parts[0])]; known {
		select {
		case queue <- parts[1:]:
		case <-alive.Done():
		}
	}
}

func (s *sockets) write(alive context.Context, channel wire.Channel, conn net.Conn) {
	for serial := 0; ; serial++ {
		select {
		case parts := <-s.queues[channel]:
			if _, err := conn.Write(encodeMessage(s.connection.key, parts, fmt.Sprint(channel, serial))); err != nil {
				return
			}
		case <-alive.Done():
			return
		}
	}
}

// encodeMessage signs and frames a message for a single write. A kernel ignores
// a signature that it has seen, and clients do repeat themselves, so the nonce
// goes into the metadata.
func encodeMessage(key string, parts [][]byte, nonce string) []byte {
	parts = slices.Clone(parts)
	parts[2] = wire.Edit(parts[2], map[string]any{"cellblock_nonce": nonce})
	signature := hmac.New(sha256.New, []byte(key))
	for _, part := range parts[:4] {
		signature.Write(part)
	}
	frames := append([][]byte{[]byte(delimiter), hex.AppendEncode(nil, signature.Sum(nil))}, parts...)
	var out []byte
	for i, frame := range frames {
		flags := byte(flagLong)
		if i < len(frames)-1 {
			flags |= flagMore
		}
		out = append(binary.BigEndian.AppendUint64(append(out, flags), uint64(len(frame))), frame...)
	}
	return out
}

// The flags of a ZMTP frame.
const (
	flagMore    = 1
	flagLong    = 2
	flagCommand = 4
)

func readMessages(conn io.Reader, channel wire.Channel, receive func(parts [][]byte, size int64)) {
	reader := bufio.NewReaderSize(conn, 64<<10)
	for {
		frames, size, err := readFrames(reader, maxKernelMessageBytes)
		if err != nil {
			return
		}
		at := slices.IndexFunc(frames, func(frame []byte) bool { return string(frame) == delimiter })
		if at >= 0 && len(frames) >= at+6 {
			parts := frames[at+1:]
			parts[0] = []byte(channel) // in place of the signature, which proves nothing here
			receive(parts, size)
		}
	}
}

// readFrames reads one message. zmq4's own reader allocates whatever a frame
// claims; here frames past the limits are skipped, and size is then over limit.
func readFrames(reader *bufio.Reader, limit int64) (frames [][]byte, size int64, err error) {
	for more := true; more; {
		flags, length, err := readFrameHead(reader)
		if err != nil {
			return nil, 0, err
		}
		more = flags&flagMore != 0
		size += length
		if len(frames) > wire.MaxBuffers {
			size = max(size, limit+1)
		}
		var frame []byte
		if size > limit || flags&flagCommand != 0 {
			_, err = io.CopyN(io.Discard, reader, length)
		} else {
			frame = make([]byte, length)
			_, err = io.ReadFull(reader, frame)
		}
		if err != nil {
			return nil, 0, err
		}
		if len(frames) <= wire.MaxBuffers {
			frames = append(frames, frame)
		}
	}
	return frames, size, nil
}

func readFrameHead(reader *bufio.Reader) (flags byte, length int64, err error) {
	var head [9]byte
	if _, err := io.ReadFull(reader, head[:2]); err != nil || head[0]&flagLong == 0 {
		return head[0], int64(head[1]), err
	}
	_, err = io.ReadFull(reader, head[2:])
	return head[0], int64(min(binary.BigEndian.Uint64(head[1:]), math.MaxInt64>>16)), err
}
