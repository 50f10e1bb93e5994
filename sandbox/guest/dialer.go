package guest

import (
	"errors"
	"net"
	"os"
	"sync"
	"syscall"
)

// checkpointFile becomes readable at the first checkpoint after it was opened.
const checkpointFile = "/proc/gvisor/checkpoint"

// A dialer connects to the host, and closes a connection that a checkpoint has
// cut, since gVisor doesn't wake its reader.
type dialer struct {
	path string
	mu   sync.Mutex // held while dialling
	conn *net.UnixConn
}

func (d *dialer) dial() (net.Conn, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	var err error
	d.conn, err = net.DialUnix("unix", nil, &net.UnixAddr{Name: d.path})
	return d.conn, err
}

func (d *dialer) watchCheckpoints() error {
	notice, err := os.Open(checkpointFile)
	if err != nil {
		return err
	}
	go func() {
		for err == nil {
			_, _ = notice.Read(make([]byte, 16))
			_ = notice.Close()
			notice, err = os.Open(checkpointFile) // first, so no checkpoint is missed
			d.closeIfCut()
		}
	}()
	return nil
}

// closeIfCut looks before it closes: after a restore, the guest may have dialled
// again before the notice came.
func (d *dialer) closeIfCut() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.conn == nil {
		return
	}
	raw, err := d.conn.SyscallConn()
	if err != nil {
		return
	}
	var waiting int
	_ = raw.Control(func(fd uintptr) {
		waiting, _, err = syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK|syscall.MSG_DONTWAIT)
	})
	if waiting <= 0 && !errors.Is(err, syscall.EAGAIN) {
		_ = d.conn.Close()
	}
}
