package control

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"syscall"
	"testing"

	"gvisor.dev/gvisor/pkg/sentry/control/controlapi"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/state/checkpointfiles"
	"gvisor.dev/gvisor/pkg/unet"
	"gvisor.dev/gvisor/pkg/urpc"

	"github.com/cellblock/cellblock/sandbox/link"
)

// containerManager has the name and the argument types of the Sentry's object.
type containerManager struct {
	pause func() error
	saved chan controlapi.SaveOpts
	run   chan controlapi.ExecArgs
}

func (m *containerManager) Pause(_, _ *struct{}) error { return m.pause() }

func (m *containerManager) Checkpoint(options *controlapi.SaveOpts, _ *struct{}) (err error) {
	for i, name := range []string{checkpointfiles.StateFileName, checkpointfiles.PagesMetadataFileName, checkpointfiles.PagesFileName} {
		_, writeErr := options.Files[i].WriteString(name)
		err = errors.Join(err, writeErr)
	}
	m.saved <- *options
	return errors.Join(err, m.pause())
}

func (m *containerManager) ExecuteAsync(args *controlapi.ExecArgs, pid *int32) error {
	*pid = 7
	m.run <- *args
	return nil
}

func (m *containerManager) WaitPID(args *struct{ PID uint32 }, status *uint32) error {
	*status = args.PID << 8
	return nil
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// dialFake connects to gVisor's own server, where pauses and checkpoints end as pause does.
func dialFake(t *testing.T, pause func() error) (*Conn, *containerManager) {
	folder := must(os.Open(t.TempDir()))
	defer folder.Close()
	listener := must(net.ListenUnix("unix", &net.UnixAddr{Name: link.SocketPath(folder, "runsc-box.sock")}))
	defer listener.Close()
	conn := must(Dial(t.Context(), folder.Name(), "box"))
	accepted := must(listener.AcceptUnix())
	defer accepted.Close()
	file := must(accepted.File())
	defer file.Close()

	fake := &containerManager{pause, make(chan controlapi.SaveOpts, 1), make(chan controlapi.ExecArgs, 1)}
	server := urpc.NewServer()
	server.Register(fake)
	server.StartHandling(must(unet.NewSocket(must(syscall.Dup(int(file.Fd()))))))
	t.Cleanup(func() { _ = conn.Close(); server.Stop(0) })
	return conn, fake
}

func TestACheckpointIsAskedForAsRunscWould(t *testing.T) {
	conn, fake := dialFake(t, func() error { return nil })
	dir := filepath.Join(t.TempDir(), "new")
	if err := conn.Checkpoint(t.Context(), dir); err != nil {
		t.Fatal(err)
	}
	got := <-fake.saved
	want := controlapi.SaveOpts{
		Metadata: map[string]string{"compression": "none"}, AppMFExcludeCommittedZeroPages: true, HavePagesFile: true, Resume: true, FilePayload: got.FilePayload,
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("the options are %+v", got)
	}
	for _, name := range imageFiles {
		if content := must(os.ReadFile(filepath.Join(dir, name))); string(content) != name {
			t.Errorf("%s has what belongs in %s", name, content)
		}
	}
}

func TestAProgramRunsWithoutPrivileges(t *testing.T) {
	conn, fake := dialFake(t, nil)
	if err := conn.Run(t.Context(), 1000, "/bin/a", "b"); err == nil || err.Error() != "/bin/a ended with status 7" {
		t.Errorf("the run gave %v", err)
	}
	want := controlapi.ExecArgs{
		ContainerID: "box", Argv: []string{"/bin/a", "b"}, Envv: []string{"HOME=/"}, WorkingDirectory: "/",
		KUID: 1000, KGID: 1000, Capabilities: new(auth.TaskCapabilities), NoNewPrivileges: true,
	}
	if got := <-fake.run; !reflect.DeepEqual(got, want) {
		t.Errorf("the arguments are %#v", got)
	}
}

func TestARefusalIsBoundedAndKeepsItsCause(t *testing.T) {
	for _, size := range []int{0, 4 * maxReplyBytes} {
		conn, _ := dialFake(t, func() error { return errors.New("the cause" + strings.Repeat(".", size)) })
		refusal, _ := errors.AsType[Refusal](conn.Pause(t.Context()))
		if len(refusal) > maxReplyBytes || !strings.Contains(string(refusal), "the cause") {
			t.Errorf("the refusal has %d bytes: %.80s", len(refusal), refusal)
		}
	}
}

func TestCancellingEndsTheWaitForASilentSentry(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	conn, _ := dialFake(t, func() error { cancel(); <-t.Context().Done(); return nil })
	if err := conn.Checkpoint(ctx, t.TempDir()); !errors.Is(err, context.Canceled) {
		t.Errorf("the checkpoint gave %v", err)
	}
}

func TestACancelledPauseIsStillSentAndAnswered(t *testing.T) {
	conn, _ := dialFake(t, func() error { return errors.New("heard") })
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := conn.Pause(ctx); !errors.Is(err, Refusal("heard")) {
		t.Errorf("the pause gave %v", err)
	}
}
