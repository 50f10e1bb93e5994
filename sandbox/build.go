package sandbox

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	specs "github.com/opencontainers/runtime-spec/specs-go"
)

// builderCapabilities are what package managers need. They count inside the sandbox only.
var builderCapabilities = []string{
	"CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_FSETID", "CAP_KILL",
	"CAP_SETFCAP", "CAP_SETGID", "CAP_SETPCAP", "CAP_SETUID", "CAP_SYS_CHROOT",
}

// A Builder is a sandbox in which an image is built. It differs from a session's: commands run
// as its root, it has the host's network and no limits, and it ends with this process.
// It sees no file of the host.
type Builder struct {
	libexec, dir, container string

	lifeline io.Closer // the first process waits for the end of this input
	runsc    *process
	ended    chan struct{}
}

// StartBuilder boots the EROFS file rootFS, which must have /bin/sh, under a writable layer.
// It keeps its files in the empty folder dir.
func StartBuilder(ctx context.Context, libexec, dir, rootFS string) (*Builder, error) {
	if _, err := os.Stat(filepath.Join(libexec, "runsc")); err != nil {
		return nil, fmt.Errorf("find gVisor (`cellblock doctor` checks this machine): %w", err)
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	b := &Builder{libexec: libexec, dir: dir, container: "build-" + rand.Text()[:16], ended: make(chan struct{})}
	if err := b.boot(ctx, rootFS); err != nil {
		b.Close()
		return nil, fmt.Errorf("start the build's sandbox: %w", err)
	}
	return b, nil
}

func (b *Builder) boot(ctx context.Context, rootFS string) error {
	if err := errors.Join(
		os.Mkdir(filepath.Join(b.dir, emptyRootDir), 0o755),
		writeJSON(filepath.Join(b.dir, "config.json"), builderSpec(filepath.Join(b.dir, emptyRootDir)))); err != nil {
		return err
	}
	cmd, err := b.command(context.WithoutCancel(ctx), "--panic-log="+folderInRunsc+"/"+panicLog, "run", "--bundle="+b.dir, b.container)
	if err != nil {
		return err
	}
	defer func() { closeAll(cmd.ExtraFiles) }()
	image, err := os.Open(rootFS)
	if err != nil {
		return err
	}
	cmd.ExtraFiles = append(cmd.ExtraFiles, image)
	var complaints strings.Builder
	cmd.Stderr = &complaints
	lifeline, inErr := cmd.StdinPipe()
	greeting, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	if b.runsc, err = pinProcess(cmd.Process.Pid); err != nil {
		return errors.Join(err, cmd.Process.Kill(), cmd.Wait())
	}
	b.lifeline = lifeline
	greeted := make(chan error, 1)
	go func() {
		defer close(b.ended)
		_, err := greeting.Read(make([]byte, 1))
		greeted <- err
		_ = cmd.Wait() // a death shows in the next command
	}()
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case err := <-greeted:
		if err != nil {
			<-b.ended
			return errors.New(clip(complaints.String() + readHead(filepath.Join(b.dir, panicLog), 1<<10)))
		}
	}
	return nil
}

// Run runs a shell script as root, with exactly this environment. If the script fails, the error
// is an *exec.ExitError. Calls must not overlap.
func (b *Builder) Run(ctx context.Context, script string, env []string, stdout, stderr io.Writer) error {
	// Through a file, because the host's other users can read a command line, and proxy
	// settings can hold a password.
	if err := writeJSON(filepath.Join(b.dir, "process.json"), builderProcess(script, env)); err != nil {
		return err
	}
	cmd, err := b.command(ctx, "exec", "--process="+folderInRunsc+"/process.json", b.container)
	if err != nil {
		return err
	}
	defer closeAll(cmd.ExtraFiles)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(""), stdout, stderr
	switch err := cmd.Run(); {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, exec.ErrWaitDelay): // the script left a daemon that holds its output
		return nil
	default:
		return err
	}
}

// Changes returns all that differs from the image, as a tar archive with overlayfs's whiteouts.
func (b *Builder) Changes(ctx context.Context) (io.ReadCloser, error) {
	const name = "changes.tar"
	cmd, err := b.command(ctx, "tar", "rootfs-upper", "--file="+folderInRunsc+"/"+name, b.container)
	if err != nil {
		return nil, err
	}
	defer closeAll(cmd.ExtraFiles)
	defer os.Remove(filepath.Join(b.dir, name))
	if output, err := cmd.CombinedOutput(); err != nil {
		return nil, errors.Join(context.Cause(ctx), fmt.Errorf("collect the build's files: %w: %s", err, clip(string(output))))
	}
	return os.Open(filepath.Join(b.dir, name))
}

// Close ends the sandbox and all that runs in it. It is repeatable.
func (b *Builder) Close() {
	if b.lifeline == nil {
		return
	}
	_ = b.lifeline.Close()
	b.lifeline = nil
	select {
	case <-b.ended:
	case <-time.After(5 * time.Second):
		_ = b.runsc.killTree(time.Now().Add(killTimeout)) // nothing stronger is left to try
	}
	b.runsc.close()
}

// command prepares a runsc command. The caller must close its ExtraFiles.
func (b *Builder) command(ctx context.Context, arguments ...string) (*exec.Cmd, error) {
	folder, err := os.Open(b.dir)
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, "./runsc", slices.Concat([]string{
		"--root=" + folderInRunsc, "--platform=systrap", "--network=host", "--gofer-network-namespace=new",
		"--directfs=false", "--ignore-cgroups", "--host-settings=ignore", "--overlay2=root:dir=" + folderInRunsc,
	}, arguments)...)
	cmd.Dir = b.libexec
	cmd.Env = []string{"GVISOR_SIDECAR_BINARIES_DIR=/proc/self/cwd/" + helperDir}
	cmd.ExtraFiles = []*os.File{folder}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.WaitDelay = 2 * time.Second
	return cmd, nil
}

func builderProcess(script string, env []string) *specs.Process {
	return &specs.Process{
		Args: []string{"/bin/sh", "-ec", script}, Env: env, Cwd: "/", NoNewPrivileges: true,
		Capabilities: &specs.LinuxCapabilities{
			Bounding: builderCapabilities, Effective: builderCapabilities, Permitted: builderCapabilities,
		},
		Rlimits: []specs.POSIXRlimit{{Type: "RLIMIT_NOFILE", Soft: 8192, Hard: 1 << 16}, {Type: "RLIMIT_CORE"}},
	}
}

func builderSpec(emptyDir string) *specs.Spec {
	oci := &specs.Spec{
		Version:  "1.2.1",
		Hostname: "cellblock",
		Root:     &specs.Root{Path: emptyRootDir},
		Process:  builderProcess("echo; read -r _", nil),
		Mounts: []specs.Mount{
			{Destination: "/proc", Type: "proc", Source: "proc"},
			{Destination: "/dev/shm", Type: "tmpfs", Source: "shm", Options: []string{"mode=1777"}},
			// Without a bind mount runsc starts no gofer, and then makes no file for the layer.
			{Destination: "/.cellblock/link", Type: "bind", Source: emptyDir, Options: []string{"bind", "ro"}},
		},
		Annotations: map[string]string{
			"dev.gvisor.spec.rootfs.type":    "erofs",
			"dev.gvisor.spec.rootfs.source":  imageInRunsc,
			"dev.gvisor.spec.rootfs.overlay": "dir=" + folderInRunsc,
		},
		Linux: &specs.Linux{},
	}
	if uid := os.Geteuid(); uid != 0 {
		oci.Linux.Namespaces = []specs.LinuxNamespace{{Type: specs.UserNamespace}}
		oci.Linux.UIDMappings = []specs.LinuxIDMapping{{HostID: uint32(uid), Size: 1}}
		oci.Linux.GIDMappings = []specs.LinuxIDMapping{{HostID: uint32(os.Getegid()), Size: 1}}
	}
	return oci
}
