package link

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"
)

// ChunkBytes is the most that one chunk of a body holds.
const ChunkBytes = 256 << 10

// A FileAction is what a stream of OpFiles does. The host sends a FileRequest
// after the Response, so it is never carried out twice, and gets a FileReply.
// Where a body follows that reply, a second FileReply follows the body.
type FileAction string

// The file actions.
const (
	FileStat   FileAction = "stat"
	FileMkdir  FileAction = "mkdir"
	FileMove   FileAction = "move"
	FileRemove FileAction = "remove"
	// FileList sends a body of Entry values, each as WriteJSON does.
	FileList FileAction = "list"
	// FileRead waits after its reply for a FileRequest with the Offset to send from.
	FileRead FileAction = "read"
	FilePack FileAction = "pack"
	// FileWrite and FileUnpack take a body from the host.
	FileWrite  FileAction = "write"
	FileUnpack FileAction = "unpack"
	// FileWriteWithMetadata is FileWrite by a name that is refused by a guest which would drop Metadata.
	FileWriteWithMetadata FileAction = "write_with_metadata"
	// FileWatch sends a body of Change values, each as WriteJSON does, until the host leaves.
	FileWatch FileAction = "watch"
	// FileMirrorOut sends a body with all that is beneath Roots, and FileMirrorIn takes one.
	FileMirrorOut FileAction = "mirror_out"
	FileMirrorIn  FileAction = "mirror_in"
)

// A Path is any bytes, which a JSON string could not hold.
type Path string

// MarshalText gives base64.
func (p Path) MarshalText() ([]byte, error) {
	return base64.StdEncoding.AppendEncode(nil, []byte(p)), nil
}

// UnmarshalText takes base64.
func (p *Path) UnmarshalText(text []byte) error {
	raw, err := base64.StdEncoding.AppendDecode(nil, text)
	*p = Path(raw)
	return err
}

// A Format is a kind of archive.
type Format string

// The formats of archives.
const (
	Tar   Format = "tar"
	TarGz Format = "tar.gz"
	Zip   Format = "zip"
)

// A FileRequest has the arguments of all actions.
type FileRequest struct {
	Action FileAction `json:"action"`
	Path   Path       `json:"path,omitempty"`
	To     Path       `json:"to,omitempty"`
	Offset int64      `json:"offset,omitempty"`
	Mode   *uint32    `json:"mode,omitempty"`
	// Force lets a removal take a folder's contents, and a move replace a file.
	Force bool `json:"force,omitempty"`
	// Depth and Limit bound a list.
	Depth  int    `json:"depth,omitempty"`
	Limit  int    `json:"limit,omitempty"`
	Format Format `json:"format,omitempty"`
	Roots  []Path `json:"roots,omitempty"`
	// Only names the regular files to pack, from Path down. Those that can't be opened are passed over.
	Only []Path `json:"only,omitempty"`
	// Metadata is for the file that is written.
	Metadata map[string]string `json:"metadata,omitempty"`
	// ForUser has root give the user the file or folder that it makes, and any new ones above that.
	ForUser bool `json:"for_user,omitempty"`
	// Recursive watches the folders beneath Path too, and WithEntries describes what has changed.
	Recursive   bool `json:"recursive,omitempty"`
	WithEntries bool `json:"with_entries,omitempty"`
}

// MaxMetadataBytes bounds the keys and values of one file's metadata together.
const MaxMetadataBytes = 4096

// A ChangeType is what happened to a file.
type ChangeType string

// The types of a Change.
const (
	Created ChangeType = "create"
	Written ChangeType = "write"
	Removed ChangeType = "remove"
	// Renamed has the old name. The new one is Created.
	Renamed     ChangeType = "rename"
	ModeChanged ChangeType = "chmod"
	// Overflowed stands for changes that were lost, and has no name.
	Overflowed ChangeType = "overflow"
)

// A Change is one event in a watched folder.
type Change struct {
	Type  ChangeType `json:"type"`
	Name  Path       `json:"name,omitempty"` // from the folder down
	Entry *Entry     `json:"entry,omitempty"`
}

// A FileReply is the outcome of an action, or of its beginning.
type FileReply struct {
	Error string `json:"error,omitempty"`
	Cause Cause  `json:"cause,omitempty"`
	Entry Entry  `json:"entry,omitzero"`
	// Count is how many entries were unpacked, or folders made.
	Count int `json:"count,omitempty"`
}

// A Cause sorts failures. Any other is a failure of no known kind.
type Cause string

// The causes of failure.
const (
	CauseNotFound Cause = "not_found"
	CauseDenied   Cause = "denied"
	CauseExists   Cause = "exists"
	CauseConflict Cause = "conflict"
	CauseInvalid  Cause = "invalid"
	CauseNoSpace  Cause = "no_space"
	CauseBusy     Cause = "busy"
)

// The types of an Entry.
const (
	TypeFile      = "file"
	TypeDirectory = "directory"
	TypeSymlink   = "symlink"
	TypeOther     = "other"
)

// An Entry describes a file.
type Entry struct {
	Path     Path      `json:"path"` // absolute
	Type     string    `json:"type"`
	Size     int64     `json:"size"`
	Mode     uint32    `json:"mode"` // the permission bits
	UID      uint32    `json:"uid"`
	GID      uint32    `json:"gid"`
	Modified time.Time `json:"modified"`
	// Target is a symbolic link's text, and TargetType the type that it leads to.
	Target     Path   `json:"target,omitempty"`
	TargetType string `json:"target_type,omitempty"`
	// Resolved is where a link leads, through any further links, if that exists.
	Resolved Path `json:"resolved,omitempty"`
	// Owner and Group are the image's names for ids other than root's and the user's.
	Owner    string            `json:"owner,omitempty"`
	Group    string            `json:"group,omitempty"`
	Metadata map[string]string `json:"metadata,omitempty"`
}

// A BodyWriter sends a body as chunks, each behind its uint32 length. An empty
// chunk ends it, so a body that was cut can't pass for a whole one.
type BodyWriter struct {
	to     io.Writer
	buffer []byte
}

// NewBodyWriter begins a body.
func NewBodyWriter(to io.Writer) *BodyWriter { return &BodyWriter{to: to, buffer: make([]byte, 4)} }

func (b *BodyWriter) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		n := min(len(rest), 4+ChunkBytes-len(b.buffer))
		b.buffer, rest = append(b.buffer, rest[:n]...), rest[n:]
		if len(b.buffer) == 4+ChunkBytes {
			if err := b.Flush(); err != nil {
				return 0, err
			}
		}
	}
	return len(p), nil
}

// Flush sends what has been written.
func (b *BodyWriter) Flush() error {
	if len(b.buffer) == 4 {
		return nil
	}
	binary.BigEndian.PutUint32(b.buffer, uint32(len(b.buffer)-4))
	_, err := b.to.Write(b.buffer)
	b.buffer = b.buffer[:4]
	return err
}

// Close ends the body.
func (b *BodyWriter) Close() error {
	err := b.Flush()
	if err == nil {
		_, err = b.to.Write(make([]byte, 4))
	}
	return err
}

// ErrBodyCut means that a stream ended inside a body.
var ErrBodyCut = errors.New("the transfer was cut")

// A BodyReader gives io.EOF only at a body's true end, and reads nothing beyond it.
type BodyReader struct {
	from io.Reader
	left int
	err  error
}

// NewBodyReader reads what a BodyWriter sent.
func NewBodyReader(from io.Reader) *BodyReader { return &BodyReader{from: from} }

func (b *BodyReader) Read(p []byte) (int, error) {
	if b.err == nil && b.left == 0 {
		var head [4]byte
		_, err := io.ReadFull(b.from, head[:])
		switch b.left = int(binary.BigEndian.Uint32(head[:])); {
		case err != nil:
			b.fail(err)
		case b.left == 0:
			b.err = io.EOF
		case b.left > ChunkBytes:
			b.err = fmt.Errorf("%w: a chunk of %d bytes", ErrProtocol, b.left)
		}
	}
	if b.err != nil {
		return 0, b.err
	}
	n, err := b.from.Read(p[:min(len(p), b.left)])
	if b.left -= n; err != nil {
		b.fail(err)
	}
	return n, b.err
}

func (b *BodyReader) fail(err error) {
	if b.err = ErrBodyCut; !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
		b.err = fmt.Errorf("%w: %w", ErrBodyCut, err)
	}
}
