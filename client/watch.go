package client

import (
	"context"
	"time"
)

// A FileEvent is a change in a watched folder.
type FileEvent struct {
	// Type is "start", which comes first, or "create", "write", "remove", "rename" or "chmod".
	// A rename has the old name, and the new one is created. After "overflow", which stands
	// for changes that were lost, list the folder again.
	Type string `json:"type"`
	// Name is from the watched folder down, and Path is absolute.
	Name string `json:"name,omitempty"`
	Path string `json:"path"`
	// EncodedPath is the path percent-encoded, and is set only if it is not UTF-8.
	EncodedPath string `json:"encoded_path,omitempty"`
	// Entry is the file as it was just after, if that was asked for and it was still there.
	Entry *FileInfo `json:"entry,omitempty"`
}

// WatchOptions say how to watch a folder.
type WatchOptions struct {
	// Recursive takes in the folders beneath it, and Entries describes each file that changes.
	Recursive, Entries bool
	// Timeout ends the watch. It is an hour by default, and a day at most.
	Timeout time.Duration
}

// WatchFiles calls handle with "start" once it sees every change in a folder, and then with each
// change. It keeps the session awake, and returns nil at its timeout. It ends with an error if
// handle gives one, or the folder, the sandbox or the connection goes, since changes would be missed.
func (s *Session) WatchFiles(ctx context.Context, path string, o *WatchOptions, handle func(FileEvent) error) error {
	options := orZero(o)
	timeout := int64((options.Timeout + time.Second - 1) / time.Second)
	query := queryOf("path", path, "recursive", options.Recursive, "entries", options.Entries, "timeout", timeout)
	stream := eventStream{request: s.get("/files/watch", query), handle: func(name string, data []byte) error {
		if name == "end" {
			return errStreamDone
		}
		event, err := decode[FileEvent](data)
		if err != nil {
			return err
		}
		return handle(*event)
	}}
	return stream.read(ctx, s.client)
}
