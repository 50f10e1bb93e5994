package sandbox

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/cellblock/cellblock/sandbox/sentry/abi"
)

// FileReopened is a Change that only the first release's Sentry leaves: the file was
// edited or replaced, and what has its name now is open in its place.
const FileReopened abi.Change = "file-reopened"

const maxChanges = 4 * abi.MaxChanges

var changeLine = regexp.MustCompile(`^W[^\]]*\] ` + abi.ChangeLine + `([a-z-]{1,20}) ` + quoted + `\n`)

// A FileChange is of something in a host folder that a checkpoint had in use. Path is untrusted.
type FileChange struct {
	Path   string // inside the sandbox
	Change abi.Change
}

// changeLog gathers what a restore finds.
type changeLog struct {
	mu        sync.Mutex
	found     []FileChange
	isChecked bool // by the Sentry
}

func (l *changeLog) add(c FileChange) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if c.Change == abi.Checked {
		l.isChecked = true
	} else if len(l.found) < maxChanges && !slices.ContainsFunc(l.found, func(had FileChange) bool { return had.Path == c.Path }) {
		l.found = append(l.found, c)
	}
}

// takeLine takes a line of the Sentry's log if it is about a change.
func (l *changeLog) takeLine(line []byte) bool {
	m := changeLine.FindSubmatch(line)
	if m == nil {
		return false
	}
	if path, err := strconv.Unquote(string(m[2])); err == nil {
		l.add(FileChange{path, abi.Change(m[1])})
	}
	return true
}

// FileChanges says what the host did, since the checkpoint that was taken at the given time, to
// the files and folders that processes had in use. Call it right after Restore.
func (s *Sandbox) FileChanges(taken time.Time) []FileChange {
	if s.record.Spec.Options.Mounts == "" {
		return nil
	}
	s.warnings.tail() // the Sentry has written all before the restore ends
	s.changes.mu.Lock()
	isChecked := s.changes.isChecked
	s.changes.mu.Unlock()
	if !isChecked && !s.gofer.ended() {
		s.findReopened(taken)
	}
	s.changes.mu.Lock()
	defer s.changes.mu.Unlock()
	return slices.Clone(s.changes.found)
}

// findReopened goes by the files that the gofer has open. A write, a rename and a birth all set a file's ctime.
func (s *Sandbox) findReopened(since time.Time) {
	open, _ := filepath.Glob(procPath(s.gofer.pid, "fd/*"))
	for _, fd := range open {
		target, _ := os.Readlink(fd) // it may be closed by now
		_, path, isHostFile := strings.Cut(target, stagingDir)
		if info, err := os.Stat(fd); isHostFile && err == nil && info.Mode().IsRegular() {
			if stat := info.Sys().(*syscall.Stat_t); stat.Nlink > 0 && time.Unix(stat.Ctim.Unix()).After(since) {
				s.changes.add(FileChange{path, FileReopened})
			}
		}
	}
}
