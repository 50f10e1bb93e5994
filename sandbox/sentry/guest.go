package sentry

import "gvisor.dev/gvisor/pkg/sentry/kernel"

// IsGuest reports whether a task is a thread of process 1.
func IsGuest(t *kernel.Task) bool {
	return t.Kernel().RootPIDNamespace().IDOfThreadGroup(t.ThreadGroup()) == 1 // GlobalInit would wait for a checkpoint
}
