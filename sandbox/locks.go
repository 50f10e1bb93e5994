package sandbox

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
)

const (
	maxLockNotices = 8
	maxNoticedPath = 300

	noSharedLocks = "This session began under an earlier Cellblock, so its file locks do not reach other sessions or the host. " +
		"If they write to the same SQLite or DuckDB file in this workspace, data can be lost. Restart the kernel to end that."
)

// lockReport matches what package sentry/locks puts in the Sentry's log.
var lockReport = regexp.MustCompile(`\] cellblock lock: (\w+) ` + quoted)

var lockTexts = map[string]string{
	"lost": "The lock on %q was lost: since the session was saved, the file has been changed or locked from elsewhere. " +
		"What had it open now gets errors. Close it, and open it again. With SQLite, first close every old connection to it, or restart the kernel.",
	"node":   "%q is in use on another machine, and SQLite's WAL mode works only within one. Close the database there, or use another journal mode.",
	"folder": "%q is a folder, and in a shared workspace only files can be locked. Lock a file inside it.",
}

// lockNotices holds what the user has yet to be told.
type lockNotices struct {
	mu      sync.Mutex
	texts   []string
	isAsked bool
}

// keep takes the reports out of the Sentry's warnings, which are untrusted.
func (n *lockNotices) keep(line []byte) bool {
	if !sentryWarning(line) {
		return false
	}
	m := lockReport.FindSubmatch(line)
	if m == nil || lockTexts[string(m[1])] == "" {
		return true
	}
	path, _ := strconv.Unquote(string(m[2]))
	text := fmt.Sprintf(lockTexts[string(m[1])], workspace+"/"+strings.TrimPrefix(path[:min(len(path), maxNoticedPath)], "/"))
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.texts) < maxLockNotices && !slices.Contains(n.texts, text) {
		n.texts = append(n.texts, text)
	}
	return false
}

// LockNotices gives, once each, what the user should know of file locks in the
// sandbox's workspace. It never waits.
func (s *Sandbox) LockNotices() (texts []string) {
	if !slices.Contains(s.record.Spec.Options.slots(), workspace) {
		return nil
	}
	s.warnings.tail() // reads all that the Sentry has said
	s.locks.mu.Lock()
	defer s.locks.mu.Unlock()
	if !s.locks.isAsked && !s.record.Spec.SharesLocks {
		texts = []string{noSharedLocks}
	}
	texts, s.locks.texts, s.locks.isAsked = append(texts, s.locks.texts...), nil, true
	return texts
}
