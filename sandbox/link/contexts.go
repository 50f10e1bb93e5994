package link

import (
	"encoding/json"
	"time"
)

// OpContext acts on the guest's table of contexts, which are kernels beside the session's own.
// Request.Kernel gives the session's environment and limits.
const OpContext Op = "context"

// A ContextAction is what a request of OpContext does.
type ContextAction string

// The context actions. Each may arrive twice.
const (
	// ContextList gives the contexts, and the kernelspecs that the sandbox has.
	ContextList ContextAction = "list"
	// ContextAdd adds a context unless it exists, and starts no kernel.
	ContextAdd ContextAction = "add"
	// ContextRestart ends a context's kernel, if it has one, and starts another.
	ContextRestart ContextAction = "restart"
	ContextRemove  ContextAction = "remove"
	// ContextRun queues a run, and attaches the stream to that run's Pipe, from Request.Cursor.
	// ContextResume only attaches. A run that is left without a stream is soon stopped.
	ContextRun    ContextAction = "run"
	ContextResume ContextAction = "resume"
)

// The kinds that only a run's Pipe has. After KindTurn the host sends one request, and any answers
// to input(), as KindMessage. The guest sends the kernel's messages, and at last KindEnd.
const (
	KindTurn Kind = 64 + iota
	// KindStop withdraws or interrupts the run. A kernel that ignores it for StopGrace is killed.
	KindStop
	KindEnd
)

// StopGrace is how long a kernel may ignore KindStop.
const StopGrace = 5 * time.Second

// A ContextRequest has the arguments of all actions.
type ContextRequest struct {
	Action ContextAction `json:"action"`
	ID     string        `json:"id,omitempty"`
	Spec   *ContextSpec  `json:"spec,omitempty"`
	// Run names a run.
	Run string `json:"run,omitempty"`
	// MayRoot says that the session may now use a context of root's.
	MayRoot bool `json:"may_root,omitempty"`
}

// A ContextSpec says how to start a context's kernel.
type ContextSpec struct {
	ContextKind
	Argv []string `json:"argv"`
	// Env is set on top of the session's.
	Env map[string]string `json:"env,omitempty"`
	TCP bool              `json:"tcp,omitempty"`
	// InterruptsByMessage is Jupyter's interrupt_mode.
	InterruptsByMessage bool `json:"interrupts_by_message,omitempty"`
}

// A ContextKind is the part of a ContextSpec that the guest tells again.
type ContextKind struct {
	Kernelspec string `json:"kernelspec"`
	Language   string `json:"language"`
	Dir        string `json:"dir"`
	// IsOurs says that the kernel takes Cellblock's own requests, and variables for one run.
	IsOurs bool `json:"is_ours,omitempty"`
	AsRoot bool `json:"as_root,omitempty"`
}

// A Context is an entry of the guest's table.
type Context struct {
	ID string `json:"id"`
	ContextKind
	HasKernel bool `json:"has_kernel,omitempty"`
	// Runs counts the running one and those that wait.
	Runs int `json:"runs,omitempty"`
}

// A Kernelspec is a kernel.json that the guest found.
type Kernelspec struct {
	Name    string          `json:"name"`
	Folder  string          `json:"folder"`
	Content json.RawMessage `json:"content"`
}

// A Turn is the payload of KindTurn.
type Turn struct {
	// Died is how the context's earlier kernel ended, if no run was told of that.
	Died *Exit `json:"died,omitempty"`
	// LastUsed is when the run before this one ended, or else when the kernel started.
	LastUsed time.Time `json:"last_used"`
}

// A RunEnd is the payload of KindEnd.
type RunEnd struct {
	// Failure says why the run never had its turn.
	Failure string `json:"failure,omitempty"`
	// Exit is set if the kernel has ended, and Reason if the guest ended it.
	Exit      *Exit     `json:"exit,omitempty"`
	Reason    EndReason `json:"reason,omitempty"`
	IsStopped bool      `json:"is_stopped,omitempty"`
}

// An EndReason is why the guest ended a context's kernel.
type EndReason string

// The reasons.
const (
	EndRestarted EndReason = "restarted"
	EndRemoved   EndReason = "removed"
	EndIgnored   EndReason = "ignored" // it ignored KindStop
	EndAsked     EndReason = "asked"   // its code said exit
)
