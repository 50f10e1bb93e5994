// Package link is the protocol between the gateway and the guest in a sandbox:
// one Unix socket that carries many streams, which go on across a checkpoint. It is
// the server's own package.
//
// Old guests live on in snapshots, so this protocol is a stored format: fields
// and operations may be added, and none may change its meaning.
package link

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
)

// Version is the protocol's version. Each Response carries the guest's.
const Version = 1

// SocketName is the name of the socket in the folder that both sides share.
const SocketName = "link.sock"

const maxJSONBytes = 1 << 20

// An Op is what the host opens a stream for.
type Op string

// The operations.
const (
	// OpStart ends all of the user's processes and starts a kernel.
	OpStart Op = "start"
	// OpMessages attaches the stream to the guest's Pipe.
	OpMessages Op = "messages"
	// OpAsk sends one message to the kernel and returns its reply, each as a
	// Frame after the Response. Clients see neither.
	OpAsk Op = "ask"
	// OpInterrupt sends SIGINT to the kernel's process group.
	OpInterrupt Op = "interrupt"
	// OpFiles starts a process of the user that carries out one FileAction.
	OpFiles Op = "files"
	// OpCommand acts on the guest's table of commands.
	OpCommand Op = "command"

	// Guests of the first release lack the rest, and have "has_files", which is not to be reused.

	// OpMarkTemplate says that the files now beneath Roots can be made again, and OpChanged
	// asks whether they still are all that is there.
	OpMarkTemplate Op = "settle"
	OpChanged      Op = "changed"
	// OpFreeze stops the user's processes, and refuses new ones until OpThaw or OpStart.
	OpFreeze Op = "freeze"
	OpThaw   Op = "thaw"
	// OpMirror is OpFiles for a frozen sandbox.
	OpMirror Op = "mirror"
)

// A Request opens every stream.
type Request struct {
	Op      Op              `json:"op"`
	Kernel  *KernelSpec     `json:"kernel,omitempty"`
	Cursor  Cursor          `json:"cursor,omitzero"`
	Command *CommandRequest `json:"command,omitempty"`
	Context *ContextRequest `json:"context,omitempty"`
	Roots   []Path          `json:"roots,omitempty"`
	Port    uint16          `json:"port,omitempty"`
}

// A Response is the guest's first answer on a stream.
type Response struct {
	Version  int       `json:"version"`
	Error    string    `json:"error,omitempty"`
	HasFiles bool      `json:"has_files,omitempty"`
	Cause    Cause     `json:"cause,omitempty"`
	Commands []Command `json:"commands,omitempty"`
	Ports    []uint16  `json:"ports,omitempty"`
	Greeting

	Contexts    []Context    `json:"contexts,omitempty"`
	Kernelspecs []Kernelspec `json:"kernelspecs,omitempty"`
}

// A Greeting is what the guest knows that a restarted gateway has forgotten.
type Greeting struct {
	// Received is the number of the last frame that the guest has from the host.
	Received uint64 `json:"received,omitempty"`
	// KernelInfo is the content of the kernel's kernel_info_reply.
	KernelInfo json.RawMessage `json:"kernel_info,omitempty"`
	// KernelSession is the session in the headers of the kernel's messages.
	KernelSession string `json:"kernel_session,omitempty"`
	// KernelPID is the kernel's process in the sandbox. Guests of earlier releases don't say.
	KernelPID int `json:"kernel_pid,omitempty"`
	// Secrets are the passwords typed into this kernel. The host never stores them.
	Secrets []string `json:"secrets,omitempty"`
}

// A Cursor is the host's place in the guest's messages.
type Cursor struct {
	// Epoch names one numbering. Given a new one, the guest drops what it held.
	// It is random, because clones of one snapshot must not share a numbering.
	Epoch    string `json:"epoch"`
	Received uint64 `json:"received"`
}

// A KernelSpec says how to start a kernel.
type KernelSpec struct {
	// Argv has {connection_file} in place of that file's path.
	Argv []string          `json:"argv"`
	Env  map[string]string `json:"env,omitempty"`
	// Dir is the working directory; the default is /workspace.
	Dir    string  `json:"dir,omitempty"`
	Limits Rlimits `json:"limits"`
	// TCP has the kernel listen on loopback, since not all can use Unix sockets.
	TCP bool `json:"tcp,omitempty"`
	// AsRoot runs a command or a file worker as the sandbox's root.
	AsRoot bool `json:"as_root,omitempty"`
}

// Rlimits apply to all of the user's processes. Zero leaves a limit as it is.
type Rlimits struct {
	// Processes counts threads too.
	Processes uint64 `json:"processes,omitempty"`
	OpenFiles uint64 `json:"open_files,omitempty"`
	FileBytes uint64 `json:"file_bytes,omitempty"`
}

// An Exit is the payload of KindExit.
type Exit struct {
	Code int `json:"code"`
	// Signal is a name such as SIGSEGV, if a signal ended the kernel.
	Signal string `json:"signal,omitempty"`
	// Stderr is the end of what the kernel's process wrote there.
	Stderr string `json:"stderr,omitempty"`
	// OutOfMemory marks a kill at the memory limit.
	OutOfMemory bool `json:"out_of_memory,omitempty"`
}

// A Gap is the payload of KindGap: output that the guest could not keep.
type Gap struct {
	ParentID string `json:"parent_id"`
	Messages int    `json:"messages"`
	Bytes    int64  `json:"bytes"`
	// TooLarge marks one message over the size limit, and not a full buffer.
	TooLarge bool `json:"too_large,omitempty"`
}

// WriteJSON sends one value behind its length.
func WriteJSON(w io.Writer, value any) error {
	body, err := json.Marshal(value)
	if err != nil {
		return err
	}
	_, err = w.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...))
	return err
}

// ReadJSON receives one value that WriteJSON sent, and reads nothing beyond it.
func ReadJSON(r io.Reader, value any) error {
	body, err := readSized(r, maxJSONBytes)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(body, value); err != nil {
		return fmt.Errorf("%w: %w", ErrProtocol, err)
	}
	return nil
}
