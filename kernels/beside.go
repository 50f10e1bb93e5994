package kernels

import (
	"time"

	"github.com/cellblock/cellblock/kernels/limits"
	"github.com/cellblock/cellblock/session"
)

// This file is all that the core does for code that runs beside its kernel, in a context.
// Its methods take the lock themselves.

// NoteBeside counts some work as a command is counted: it is a change to save, it ends an undo
// step, and it is named if the sandbox is lost.
func (k *Kernel) NoteBeside(subject, text string) {
	_ = k.step(func() { k.record.LostCommands.LastBegan = time.Now().UTC() })
	actionLog{k}.note(session.Action{Subject: subject, Text: text})
}

// AdmitBeside counts a message of so many bytes against the session's rate of output, and gives
// the limit that keeps it out, or nil.
func (k *Kernel) AdmitBeside(size int) *limits.Hit {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.meter.AdmitMessage(&k.record.Limits, size, 0, time.Now())
}

// AdmitExtrasBeside counts so many bytes of an output's extras against their own rate, if they fit.
func (k *Kernel) AdmitExtrasBeside(size int) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.meter.AdmitExtras(&k.record.Limits, size, 0, time.Now())
}

// LogLimit counts and audits a limit that was met beside the kernel.
func (k *Kernel) LogLimit(name string, value any) { k.logLimit(name, value) }

// CheckEnv says what is wrong with environment variables.
func CheckEnv(env map[string]string) error { return checkEnv(env) }
