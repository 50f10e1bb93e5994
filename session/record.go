package session

import (
	"encoding/json"
	"time"

	"github.com/cellblock/cellblock/internal/policy"
	"github.com/cellblock/cellblock/internal/workspace"
)

// A Record is all that is stored of a session apart from its history and
// its tables. Its slices and maps are replaced, never changed in place, so a
// shallow copy is safe to hand to another goroutine.
type Record struct {
	ID     string `json:"id"`
	Tenant string `json:"tenant"`
	// Node names the gateway that owns the session.
	Node string `json:"node"`
	// Epoch rises whenever the session gets a new kernel or owner. A store refuses
	// a write whose epoch is lower than the one it holds.
	Epoch uint64 `json:"epoch"`

	// KernelName is the image or publication that the session was asked for by.
	KernelName string `json:"kernel_name,omitempty"`
	// Image is the id of the image, which the session keeps for life.
	Image     string            `json:"image,omitempty"`
	Limits    Limits            `json:"limits,omitzero"`
	Env       map[string]string `json:"env,omitempty"`
	Dir       string            `json:"dir,omitempty"`
	Labels    map[string]string `json:"labels,omitempty"`
	Notebooks []Notebook        `json:"notebooks,omitempty"`
	Parent    *Origin           `json:"parent,omitempty"`
	KeepAwake bool              `json:"keep_awake,omitempty"`
	// Sudo lets the session's code become root.
	Sudo bool `json:"sudo,omitempty"`

	Ports OpenPorts `json:"ports,omitempty"`

	// Batch is the id of the first of several forks, until they are committed. That is one
	// write, which clears it in the first. A gateway that finds it set there deletes them all.
	Batch string `json:"batch,omitempty"`
	// IsTemporary marks a session that ends with the request that made it.
	IsTemporary bool `json:"temporary,omitempty"`

	// HasMoved says that Dir has followed a notebook, so a snapshot may have an older one.
	HasMoved bool `json:"has_moved,omitempty"`

	// FromPublication is the id of the publication that the session, or the one
	// that it was forked from, began with.
	FromPublication string `json:"from_publication,omitempty"`

	// Asked are the limits that the session chose, below its profile's. Records of the
	// first release lack it.
	Asked *Limits `json:"asked,omitempty"`

	// Profile names the policy that the rest of these began as.
	Profile   string           `json:"profile,omitempty"`
	Isolation policy.Isolation `json:"isolation,omitzero"`
	Network   policy.Network   `json:"network,omitzero"`
	Traffic   policy.Traffic   `json:"traffic,omitzero"`
	// Recording is "record" or "replay", if the session's HTTP exchanges are.
	Recording string   `json:"recording,omitempty"`
	Workspace string   `json:"workspace,omitempty"`
	DataSets  []string `json:"data_sets,omitempty"`
	// EarlierCPU is the time used by sandboxes before the present one.
	EarlierCPU time.Duration `json:"earlier_cpu,omitempty"`
	// HistoryBytes counts all that was recorded, cleared outputs too.
	HistoryBytes int64 `json:"history_bytes,omitempty"`
	// HistoryExtraBytes counts the outputs' OwnTypes apart from that.
	HistoryExtraBytes int64 `json:"history_extra_bytes,omitempty"`

	Created      time.Time `json:"created"`
	LastActivity time.Time `json:"last_activity"`
	// LifeBegan is when the first of a fork's ancestors was created.
	LifeBegan time.Time `json:"life_began,omitzero"`
	Expires   time.Time `json:"expires,omitzero"`
	Pause     Pause     `json:"pause,omitzero"`
	// Signers are the ids of the tokens from which a lasting token for the session was made.
	Signers []string `json:"signers,omitempty"`

	Timeline Timeline `json:"timeline"`
	// Erased lists the executions whose variables show no preview.
	Erased []uint64 `json:"erased,omitempty"`
	// ErasedPage is set only in the stored form; see pages.go.
	ErasedPage string `json:"erased_page,omitempty"`
	// Keys is the Serial of the newest Key.
	Keys uint64 `json:"keys,omitempty"`
	// Run counts the clean starts of the kernel after its first.
	Run int `json:"run,omitempty"`

	// At most one of Sandbox, Asleep and Dead is set. With none, and no
	// Publication, the session's creation never finished.
	Sandbox string      `json:"sandbox,omitempty"`
	Asleep  *Checkpoint `json:"asleep,omitempty"`
	Dead    string      `json:"dead,omitempty"`
	Rest    Rest        `json:"rest,omitzero"`

	// Waking names the sandbox that a session asleep in mid-cell is being restored in. The
	// cell goes on there at once, so the next gateway must not restore it a second time.
	Waking string `json:"waking,omitempty"`

	// LinkEpoch and LinkReceived say which of the guest's messages are recorded.
	// Without an epoch, there is no kernel to go on with in mid-conversation.
	LinkEpoch    string `json:"link_epoch,omitempty"`
	LinkReceived uint64 `json:"link_received,omitempty"`
	// Running lists the cells that are past their turn, and HasQueue says that the table of
	// requests has others. Only earlier releases wrote Waiting. Their form is kernels/cells' own.
	Running        json.RawMessage `json:"running,omitempty"`
	HasQueue       bool            `json:"has_queue,omitempty"`
	Waiting        json.RawMessage `json:"waiting,omitempty"`
	AwaitsPassword bool            `json:"awaits_password,omitempty"`
	// HasPasswords says that the kernel's guest remembers some, which are to be masked.
	HasPasswords bool `json:"has_passwords,omitempty"`
	// Prompt is that of the input() that waits for an answer, if one does.
	Prompt *string `json:"prompt,omitempty"`
	// HasComms and DebugInfo say what a reconnecting notebook can be told while
	// the session sleeps.
	HasComms  bool            `json:"has_comms,omitempty"`
	DebugInfo json.RawMessage `json:"debug_info,omitempty"`
	// OpenComms and ClosedComms are the ids that notebooks last heard of.
	OpenComms   []string `json:"open_comms,omitempty"`
	ClosedComms []string `json:"closed_comms,omitempty"`
	// Notice is shown in the next cell, because none was running to take it.
	Notice string `json:"notice,omitempty"`

	Checkpoints []Checkpoint `json:"checkpoints,omitempty"`
	// Recovery is where the session returns to after a crash.
	Recovery *Checkpoint `json:"recovery,omitempty"`
	Unsaved  Actions     `json:"unsaved,omitzero"`
	Undo     Trail       `json:"undo,omitzero"`
	// LostCommands outlives the sandboxes that had them.
	LostCommands LostCommands `json:"lost_commands,omitzero"`
	// Publication makes the record a published checkpoint, kept in Recovery, and
	// not a session.
	Publication *Publication `json:"publication,omitempty"`
	// Expiry makes the record a note to a notebook, and not a session.
	Expiry *Expiry `json:"expiry,omitempty"`

	// The rest matters only in a cluster. Shared has the size of each snapshot and
	// other object that is beneath SharedPrefix, and Fallback is the latest
	// Recovery among them.
	Shared   map[string]int64 `json:"shared,omitempty"`
	Fallback *Checkpoint      `json:"fallback,omitempty"`
	// SharedLayers has the size of each layer there. An older node would delete those from Shared, as unused.
	SharedLayers map[string]int64 `json:"shared_layers,omitempty"`
	// Shares counts erasures and the changes to the snapshots in Shared, and so orders copies of the record.
	Shares uint64 `json:"shares,omitempty"`
	// Handoff names the object with the requests and messages of a moving session.
	Handoff string `json:"luggage,omitempty"`
	// Clients are the session_ids of the WebSockets to tell if the node is lost.
	Clients []string `json:"clients,omitempty"`
}

// Limits bound a session.
type Limits = policy.Limits

// A Notebook is an entry of Jupyter's /api/sessions that uses the kernel.
type Notebook struct {
	ID   string `json:"id"`
	Path string `json:"path"`
	Name string `json:"name"`
	Type string `json:"type"`
	// Workspace is the named workspace that Path is in.
	Workspace string `json:"workspace,omitempty"`
	// Borrowed marks a kernel that was not started for a notebook.
	Borrowed bool `json:"borrowed,omitempty"`
	// File is zero until a file has been seen at Path.
	File workspace.Identity `json:"file,omitzero"`
}

// HasFile says that Path is a notebook's, in a workspace where it can be followed.
func (n Notebook) HasFile() bool { return n.Workspace != "" && workspace.IsNotebook(n.Path) }

// An Origin is the point that a session was forked from.
type Origin struct {
	Session    string `json:"session"`
	Checkpoint string `json:"checkpoint,omitempty"`
	Execution  uint64 `json:"execution"`
}

// A Checkpoint is a state that a session can return to.
type Checkpoint struct {
	ID       string    `json:"id"`
	Name     string    `json:"name,omitempty"`
	Snapshot string    `json:"snapshot"`
	Created  time.Time `json:"created"`
	Timeline Timeline  `json:"timeline"`
	Run      int       `json:"run,omitempty"`
	// FormerName is the name that a later checkpoint took from this one.
	FormerName string `json:"former_name,omitempty"`
	// Reseeds says that the snapshot is a parent's, whose random state a reseeded fork must not return to.
	Reseeds bool `json:"reseeds,omitempty"`
}

// A Publication names a checkpoint that new sessions can start from.
type Publication struct {
	Name        string `json:"name"`
	DisplayName string `json:"display_name"`
}

// A Rest is the time that a session has been asleep or dead.
type Rest struct {
	Since time.Time `json:"since"`
	// IsForStop says that a gateway's stop or drain put it to sleep.
	IsForStop bool `json:"for_stop,omitempty"`
}

// An Expiry waits for a notebook whose session a limit has deleted.
type Expiry struct {
	Workspace string `json:"workspace,omitempty"`
	Path      string `json:"path"`
	Cause     string `json:"cause"`
}

// RunningNumbers gives the places in the history of those in Running that have one.
func (r Record) RunningNumbers() (numbers []uint64) {
	var running []struct{ Number uint64 }
	_ = json.Unmarshal(r.Running, &running) // most have none
	for _, cell := range running {
		if cell.Number != 0 {
			numbers = append(numbers, cell.Number)
		}
	}
	return numbers
}

// A Timeline says which executions led to a session's present state.
type Timeline struct {
	// Last is the number of the newest execution. Numbers start at 1.
	Last uint64 `json:"last"`
	// Undone lists, in order, the executions that rollbacks took back.
	Undone []Span `json:"undone,omitempty"`
	// UndonePage is set only in the stored form; see pages.go.
	UndonePage string `json:"undone_page,omitempty"`
}

// A Span is a range of execution numbers, both ends included.
type Span struct {
	From uint64 `json:"from"`
	To   uint64 `json:"to"`
}

// IsUnborn says that the creation of a session or publication has not finished.
func (r Record) IsUnborn() bool {
	return r.Sandbox == "" && r.Asleep == nil && r.Dead == "" && r.IsSession()
}

// IsSession is false for a publication and for a note of an expiry, which no node owns.
func (r Record) IsSession() bool { return r.Publication == nil && r.Expiry == nil }

// AllSnapshots is Snapshots with those of the undo points, which stay on their node.
func (r Record) AllSnapshots() []string { return append(r.Snapshots(), r.Undo.Snapshots()...) }

// Snapshots lists those that the record needs wherever it goes, some perhaps twice.
func (r Record) Snapshots() (ids []string) {
	for _, point := range r.Checkpoints {
		ids = append(ids, point.Snapshot)
	}
	for _, point := range []*Checkpoint{r.Asleep, r.Recovery} {
		if point != nil {
			ids = append(ids, point.Snapshot)
		}
	}
	return ids
}

// StartOfLife is what the limit on lifetime counts from.
func (r Record) StartOfLife() time.Time {
	if r.LifeBegan.IsZero() {
		return r.Created
	}
	return r.LifeBegan
}
