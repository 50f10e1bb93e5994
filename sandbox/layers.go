package sandbox

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cellblock/cellblock/sandbox/control"
	"github.com/cellblock/cellblock/sandbox/sentry/abi"
)

var longAgo = time.Unix(1, 0)

// sliceOverrunBytes is more than a fold goes past its slice.
const sliceOverrunBytes = 1 << 20

// A LayerWriter stores a new layer, and opens it for reading alone. Its caller closes the file.
type LayerWriter func(size int64, pages io.Reader) (id string, file *os.File, err error)

// Fold moves a slice of the processes' memory into layers, which a Checkpoint leaves out and
// its Restore must be given. The sandbox pauses meanwhile, and goes on even after a failure. It
// needs Spec.HasLayers. The result is untrusted.
func (s *Sandbox) Fold(ctx context.Context, f abi.Fold, write LayerWriter) (result abi.Folded, err error) {
	err = s.whileStopped(ctx, func(sentry *control.Conn) error {
		ours, theirs, err := socketPair()
		if err != nil {
			return err
		}
		defer theirs.Close()
		stored := make(chan error, 1)
		go func() {
			defer ours.Close() // so that a Sentry which waits for the layer gives up
			stored <- storeLayer(ours, int64(f.SliceBytes)+sliceOverrunBytes, write)
		}()
		result, err = sentry.Fold(ctx, f, theirs)
		_ = ours.SetDeadline(longAgo) // it fails only if it is closed
		if storeErr := <-stored; err != nil && storeErr != nil && !errors.Is(storeErr, os.ErrDeadlineExceeded) {
			return storeErr
		}
		return err
	})
	if err != nil {
		return result, fmt.Errorf("move the memory of sandbox %s to a layer: %w", s.id, err)
	}
	return result, nil
}

// CountLayers gives the bytes in use of each layer. The result is untrusted.
func (s *Sandbox) CountLayers(ctx context.Context) (live map[string]uint64, err error) {
	err = s.callSentry(ctx, func(sentry *control.Conn) error {
		live, err = sentry.CountLayers(ctx)
		return err
	})
	return live, err
}

func storeLayer(sentry *net.UnixConn, mostBytes int64, write LayerWriter) error {
	var size int64
	if err := binary.Read(sentry, binary.LittleEndian, &size); err != nil || size == 0 {
		return err
	}
	if size < 0 || size > mostBytes || size%int64(os.Getpagesize()) != 0 {
		return fmt.Errorf("the Sentry offers a layer of %d bytes", size)
	}
	id, file, err := write(size, sentry)
	if err != nil {
		return err
	}
	defer file.Close()
	return sendLayer(sentry, id, file)
}

func sendLayer(sentry *net.UnixConn, id string, file *os.File) error {
	_, _, err := sentry.WriteMsgUnix([]byte(id), unix.UnixRights(int(file.Fd())), nil)
	return err
}

// offerLayers gives the socket on which a restore receives its layers. They must stay open until stop.
func offerLayers(layers map[string]*os.File) (theirs *os.File, stop func(), err error) {
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, nil, err
	}
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		defer ours.Close()
		for id, file := range layers {
			if sendLayer(ours, id, file) != nil {
				return // the restore names the one that it lacks
			}
		}
	}()
	return theirs, func() { _ = ours.SetDeadline(longAgo); <-sent }, nil
}

func socketPair() (ours *net.UnixConn, theirs *os.File, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	// Fewer turns between the two sides. The host may allow less.
	_ = unix.SetsockoptInt(pair[1], unix.SOL_SOCKET, unix.SO_SNDBUF, 1<<20)
	file, theirs := os.NewFile(uintptr(pair[0]), "layers"), os.NewFile(uintptr(pair[1]), "layers")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return conn.(*net.UnixConn), theirs, nil
}
