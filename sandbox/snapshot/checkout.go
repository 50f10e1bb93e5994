package snapshot

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
)

// view is the folder that all concurrent checkouts of a snapshot share.
type view struct {
	dir     string
	rebuilt bool
	cancel  context.CancelFunc
	ready   chan struct{}

	// Store.mu guards these; err is fixed once ready is closed.
	users    int // the checkouts, and the goroutine that prepares it
	prepared bool
	err      error
	verified []stamp
}

// Checkout returns a verified folder for `runsc restore`. Callers share it and
// must not change it. It stays until release, which may be called repeatedly.
func (s *Store) Checkout(ctx context.Context, id string) (dir string, release func(), err error) {
	if err := context.Cause(ctx); err != nil {
		return "", nil, err
	}
	s.mu.Lock()
	e, err := s.findLocked(id)
	if err != nil {
		s.mu.Unlock()
		return "", nil, err
	}
	if e.view == nil {
		s.startViewLocked(e)
	}
	v, files := e.view, e.manifest.Files
	late, known := v.prepared, v.verified
	v.users++
	e.users++
	s.mu.Unlock()
	release = sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.leaveViewLocked(e, v)
		s.leaveLocked(e)
	})

	if late {
		// Overlapping checkouts can keep a view for any length of time.
		known, err = verify(ctx, v.dir, files, known)
		s.mu.Lock()
		s.noteVerifiedLocked(e, v, known, err)
		s.mu.Unlock()
	} else {
		select {
		case <-v.ready:
			err = v.err
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	if err != nil {
		release()
		return "", nil, fmt.Errorf("snapshot %q: %w", id, err)
	}
	return v.dir, release, nil
}

// startViewLocked prepares a view apart from any caller, so that one who gives
// up does not fail the others.
func (s *Store) startViewLocked(e *entry) {
	m, known := e.manifest, e.verified
	ctx, cancel := s.untilClose(context.Background())
	v := &view{dir: s.path(m.ID, plainName), rebuilt: !e.plain, cancel: cancel, ready: make(chan struct{}), users: 1}
	if v.rebuilt {
		v.dir = s.scratchPath()
	}
	e.view = v
	s.running.Go(func() {
		defer cancel()
		var stamps []stamp
		var err error
		if v.rebuilt {
			err = s.writeError(v.dir, s.rebuild(ctx, m, v.dir))
		} else {
			stamps, err = verify(ctx, v.dir, m.Files, known)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		v.prepared, v.err = true, err
		s.noteVerifiedLocked(e, v, stamps, err)
		if err != nil && e.view == v {
			e.view = nil
		}
		s.leaveViewLocked(e, v)
		close(v.ready)
	})
}

func (s *Store) noteVerifiedLocked(e *entry, v *view, stamps []stamp, err error) {
	v.verified = stamps
	if !v.rebuilt {
		e.verified = stamps
	}
	if errors.Is(err, ErrDamaged) && e.view == v {
		e.view = nil // the next checkout starts afresh
	}
}

func (s *Store) leaveViewLocked(e *entry, v *view) {
	v.users--
	abandoned := !v.prepared && v.users == 1
	if v.users > 0 && !abandoned {
		return
	}
	v.cancel()
	if e.view == v {
		e.view = nil
	}
	if v.users == 0 && v.rebuilt {
		s.discardLaterLocked(v.dir)
	}
}

// leaveLocked ends one use of e. Plain files that were packed go with the last.
func (s *Store) leaveLocked(e *entry) {
	e.users--
	if e.users > 0 || !e.plain || e.manifest.Form != formPacked || s.ctx.Err() != nil {
		return
	}
	trash := s.scratchPath()
	if err := os.Rename(s.path(e.manifest.ID, plainName), trash); err != nil {
		s.options.Log.Warn("cannot remove a packed snapshot's plain files", "snapshot", e.manifest.ID, "error", err)
		return
	}
	e.plain, e.verified, e.bytes = false, nil, e.manifest.storedBytes()
	s.discardLaterLocked(trash)
}

// Attachment returns the verified bytes of Draft.Attachment.
func (s *Store) Attachment(id string) ([]byte, error) {
	s.mu.Lock()
	e, err := s.findLocked(id)
	if err != nil {
		s.mu.Unlock()
		return nil, err
	}
	m := e.manifest
	e.users++
	s.mu.Unlock()

	data, err := readAttachment(s.path(id), m)

	s.mu.Lock()
	defer s.mu.Unlock()
	s.leaveLocked(e)
	if err != nil {
		return nil, fmt.Errorf("snapshot %q: %w", id, err)
	}
	return data, nil
}

func readAttachment(dir string, m *manifest) ([]byte, error) {
	f, err := openFile(dir, attachmentName, m.AttachmentLen)
	if err != nil {
		return nil, err
	}
	defer closeRead(f)
	data := make([]byte, m.AttachmentLen)
	if _, err := f.ReadAt(data, 0); err != nil {
		return nil, readError(attachmentName, err)
	}
	if checksum(data) != m.AttachmentSum {
		return nil, damaged("the attachment fails its checksum")
	}
	return data, nil
}
