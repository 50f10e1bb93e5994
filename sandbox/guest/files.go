package guest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cellblock/cellblock/sandbox/guest/sudo"
	"github.com/cellblock/cellblock/sandbox/guest/userfiles"
	"github.com/cellblock/cellblock/sandbox/link"
)

const (
	filesRole   = "files"
	discardRole = "discard"
	// workerPatience is how long a worker may take no input, or outlive its stream.
	workerPatience = time.Minute
	pipeBytes      = 1 << 20
)

// serveFiles joins the stream to a worker that runs as the user or root. The guest never
// opens a path of the user's choosing itself, since it can reach the link.
func (g *guest) serveFiles(stream net.Conn, request link.Request) {
	if err := g.handover.refusal(); err != nil && request.Op != link.OpMirror {
		respond(stream, link.Response{}, err)
		return
	}
	var spec link.KernelSpec
	if session := request.Kernel; session != nil {
		spec = link.KernelSpec{Dir: session.Dir, Limits: session.Limits, AsRoot: session.AsRoot, Env: map[string]string{"GOMAXPROCS": "1"}}
	}
	workerIn, toWorker, inErr := os.Pipe()
	fromWorker, workerOut, outErr := os.Pipe()
	workerNotes, notes, notesErr := newTail()
	var pid int
	var ended <-chan syscall.WaitStatus
	err := errors.Join(inErr, outErr, notesErr)
	if err == nil {
		_, _ = unix.FcntlInt(workerIn.Fd(), unix.F_SETPIPE_SZ, pipeBytes) // only for speed
		_, _ = unix.FcntlInt(workerOut.Fd(), unix.F_SETPIPE_SZ, pipeBytes)
		pid, ended, err = g.reaper.startRole(filesRole, spec, nil, [3]*os.File{workerIn, workerOut, workerNotes}, false)
	}
	closeFiles(workerIn, workerOut, workerNotes)
	if respond(stream, link.Response{}, err) {
		go func() {
			_ = relay(stream, func(p []byte) (int, error) {
				_ = toWorker.SetWriteDeadline(time.Now().Add(workerPatience))
				return toWorker.Write(p)
			})
			// The worker's last reply may be on its way, and may be all that it has to say.
			_ = toWorker.Close()
			_, _ = io.Copy(io.Discard, stream)
			link.Abort(stream)
			_ = fromWorker.Close()
		}()
		_ = relay(fromWorker, stream.Write)
	}
	link.Abort(stream)
	closeFiles(toWorker, fromWorker)
	if err != nil {
		return
	}
	overdue := time.AfterFunc(workerPatience, func() { _ = syscall.Kill(pid, syscall.SIGKILL) })
	status := <-ended
	overdue.Stop()
	if staged := notes.text(lastWordsWait); status != 0 && staged != "" {
		g.starting.Lock() // a kernel's restart kills every process until it is done
		defer g.starting.Unlock()
		_, _, _ = g.reaper.startRole(discardRole, spec, []string{staged}, [3]*os.File{}, false)
	}
}

// relay copies with a buffer that grows only for a large transfer.
func relay(from io.Reader, write func([]byte) (int, error)) error {
	for buffer := make([]byte, 4<<10); ; {
		n, err := from.Read(buffer)
		if n > 0 {
			_, err = write(buffer[:n])
		}
		if err != nil {
			return err
		}
		if n == len(buffer) && n < link.ChunkBytes {
			buffer = make([]byte, 2*link.ChunkBytes)
		}
	}
}

func closeFiles(files ...*os.File) {
	for _, file := range files {
		_ = file.Close() // nil and closed files only give an error
	}
}

// actOnFiles runs as the user or root.
func actOnFiles(role string, args []string) error {
	var spec link.KernelSpec
	if len(args) == 0 || json.Unmarshal([]byte(args[0]), &spec) != nil {
		return fmt.Errorf("%s needs its settings", role)
	}
	if role == discardRole {
		return userfiles.Discard(args[len(args)-1])
	}
	if err := takeOnLimits(spec.Limits); err != nil {
		return err
	}
	signal.Ignore(syscall.SIGPIPE) // so that a cut stream still lets the worker clean up
	worker := userfiles.Worker{Dir: cmp.Or(spec.Dir, workDir), Home: homeDir, In: os.Stdin, Out: os.Stdout, Notes: os.Stderr}
	if os.Getuid() == 0 {
		worker.Home = sudo.RootHome
	}
	worker.Serve()
	return nil
}
