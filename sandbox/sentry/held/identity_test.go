package held

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cellblock/cellblock/sandbox/sentry/abi"
)

func TestCompare(t *testing.T) {
	type id = identity
	const file, dir, when = unix.S_IFREG, unix.S_IFDIR, 5_000_000_123
	for _, c := range []struct {
		name        string
		before, now id
		isCopy      bool
		want        abi.Change
	}{
		{"untouched", id{file, 1, 9, 7, when, false}, id{file, 1, 9, 7, when, false}, false, ""},
		{"written in place", id{file, 1, 9, 7, when, false}, id{file, 1, 9, 7, when + 1, false}, false, abi.FileEdited},
		{"its inode was used again", id{file, 1, 9, 7, when, false}, id{file, 1, 9, 8, when, false}, false, abi.FileLost},
		{"a twin was moved over it", id{file, 1, 9, 7, when, false}, id{file, 2, 9, 7, when, false}, false, abi.FileLost},
		{"now a folder", id{file, 1, 9, 0, when, false}, id{dir, 1, 9, 0, when, false}, false, abi.FileLost},
		{"a folder was made anew", id{dir, 1, 9, 7, when, false}, id{dir, 1, 9, 8, when, false}, false, abi.FolderReplaced},
		{"a folder's entries changed", id{dir, 1, 9, 7, when, false}, id{dir, 1, 99, 7, 2 * when, false}, false, ""},
		{"copied by tar", id{file, 1, 9, 7, when, false}, id{file, 2, 9, 8, when - 123, false}, true, ""},
		{"a folder in a copy", id{dir, 1, 9, 7, when, false}, id{dir, 2, 9, 8, 2 * when, false}, true, ""},
		{"in a copy, with its number by chance", id{file, 1, 9, 0, when, false}, id{file, 1, 10, 0, when, false}, true, abi.FileLost},
		{"in a copy, replaced before the checkpoint", id{file, 1, 9, 7, when, true}, id{file, 2, 9, 8, when, false}, true, abi.FileLost},
		{"without births, numbered anew", id{file, 1, 9, 0, when, false}, id{file, 2, 9, 0, when, false}, false, ""},
		{"without births, replaced", id{file, 1, 9, 0, when, false}, id{file, 2, 9, 0, 2 * when, false}, false, abi.FileLost},
	} {
		if got := compare(c.before, c.now, c.isCopy); got != c.want {
			t.Errorf("%s: %q, want %q", c.name, got, c.want)
		}
	}
}
