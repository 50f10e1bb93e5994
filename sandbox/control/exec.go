package control

import (
	"context"
	"syscall"

	"github.com/cellblock/cellblock/sandbox/link"
)

// Exec runs a process to its end, with a mask of capabilities. Both of its outputs go to output.
func (c *Conn) Exec(ctx context.Context, p link.Step, capabilities uint64, input, output syscall.Conn) (status syscall.WaitStatus, err error) {
	var pid int32
	if err := c.call(ctx, request{Method: "containerManager.ExecuteAsync", result: &pid, files: []syscall.Conn{input, output, output}, Arg: map[string]any{
		"ContainerID": c.container, "argv": p.Argv, "envv": p.Env, "wd": p.Dir, "GuestFDs": []int{0, 1, 2},
		"KUID": p.UID, "KGID": p.GID, "ExtraKGIDs": p.Groups, "NoNewPrivileges": true,
		"Capabilities": map[string]uint64{"PermittedCaps": capabilities, "EffectiveCaps": capabilities, "BoundingCaps": capabilities},
	}}); err != nil {
		return 0, err
	}
	err = c.call(ctx, request{Method: "containerManager.WaitPID", result: &status, Arg: map[string]any{"CID": c.container, "PID": pid}})
	return status, err
}

// WriteUpperLayer writes all that differs from the image, as a tar archive with overlayfs's whiteouts.
func (c *Conn) WriteUpperLayer(ctx context.Context, to syscall.Conn) error {
	return c.call(ctx, request{Method: "Fs.TarRootfsUpperLayer", files: []syscall.Conn{to}, Arg: map[string]any{"ContainerID": c.container}})
}
