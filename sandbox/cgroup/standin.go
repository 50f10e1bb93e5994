package cgroup

import (
	"os/exec"
	"sync"
	"syscall"
)

// A process that moves to a scope leaves a stand-in in the unit that started it. Without one, a
// logout would end the login session of a gateway under nohup, and then the user's scopes; and
// stopping the unit would no longer stop the gateway.

// standInScript writes a byte when it is ready and another at SIGTERM, and ends with its input.
const standInScript = `trap '' HUP INT
trap 'trap "" TERM; echo; read -r _; exit' TERM
echo
read -r _`

var (
	unitStopping = make(chan struct{})
	noteStopping = sync.OnceFunc(func() { close(unitStopping) })
)

// UnitStopping is closed when systemd stops the unit that the process left for a scope. It stands
// for the SIGTERM that the process would have had there, and systemd waits for the process's end.
func UnitStopping() <-chan struct{} { return unitStopping }

func leaveStandIn() (dismiss func(), err error) {
	standIn := exec.Command("/bin/sh", "-c", standInScript, "cellblock-stand-in")
	standIn.Dir, standIn.SysProcAttr = "/", &syscall.SysProcAttr{Setsid: true}
	leash, err := standIn.StdinPipe()
	if err != nil {
		return nil, err
	}
	said, err := standIn.StdoutPipe()
	if err == nil {
		err = standIn.Start()
	}
	if err != nil {
		return nil, err
	}
	hear := func() bool { n, _ := said.Read(make([]byte, 1)); return n > 0 }
	hear()
	go func() {
		if hear() {
			noteStopping()
		}
		_ = standIn.Wait()
	}()
	return func() { _ = leash.Close() }, nil
}
