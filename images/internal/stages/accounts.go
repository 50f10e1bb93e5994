package stages

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/cellblock/cellblock/images/internal/install"
	"github.com/cellblock/cellblock/images/rootfs"
)

const (
	maxTableBytes = 1 << 20
	maxGroups     = 256
)

type account struct {
	name, home string
	uid, gid   uint32
	groups     []uint32
}

// account finds USER[:GROUP], by names or numbers. Without one it is root if the build may be.
func (b *Build) account(s *Stage, given string) (account, error) {
	if given == "" {
		if given = install.UserName; b.MayRoot {
			given = "root"
		}
	}
	a, err := findAccount(s.Tree, given)
	if name, _, _ := strings.Cut(given, ":"); err != nil && name == install.UserName {
		// Every image gets this account in the end, so steps may count on it.
		s.IsChanged = true
		s.advance(install.UserName)
		if err = install.AddAccount(s.Tree); err == nil {
			a, err = findAccount(s.Tree, given)
		}
	}
	return a, err
}

// UID is that of the stage's user.
func (s *Stage) UID() (uint32, error) {
	if name, _, _ := strings.Cut(s.User, ":"); name == install.UserName {
		return install.UserID, nil
	}
	a, err := findAccount(s.Tree, s.User)
	return a.uid, err
}

func findAccount(tree *rootfs.Tree, given string) (a account, err error) {
	user, group, hasGroup := strings.Cut(given, ":")
	uid, isNumber := parseID(user)
	users := append(readTable(tree, "etc/passwd", 6), []string{"root", "x", "0", "0", "", "/root"})
	if at := slices.IndexFunc(users, func(row []string) bool { return row[0] == user || row[2] == user }); at >= 0 {
		row := users[at]
		var hasUID, hasGID bool
		a = account{name: row[0], home: cmp.Or(row[5], "/")}
		a.uid, hasUID = parseID(row[2])
		if a.gid, hasGID = parseID(row[3]); !hasUID || !hasGID {
			return a, fmt.Errorf("the line of %.80q in /etc/passwd is not valid", user)
		}
	} else if a = (account{name: user, home: "/", uid: uid, gid: uid}); !isNumber {
		return a, fmt.Errorf("the image has no user %.80q", user)
	}
	groups := append(readTable(tree, "etc/group", 4), []string{"root", "x", "0", ""})
	if !hasGroup {
		for _, row := range groups {
			if id, ok := parseID(row[2]); ok && slices.Contains(strings.Split(row[3], ","), a.name) && len(a.groups) < maxGroups {
				a.groups = append(a.groups, id)
			}
		}
		return a, nil
	}
	if at := slices.IndexFunc(groups, func(row []string) bool { return row[0] == group }); at >= 0 {
		group = groups[at][2]
	}
	if a.gid, isNumber = parseID(group); !isNumber {
		return a, fmt.Errorf("the image has no group %.80q", group)
	}
	return a, nil
}

func parseID(text string) (uint32, bool) {
	id, err := strconv.ParseUint(text, 10, 31)
	return uint32(id), err == nil
}

// readTable gives the lines that have enough fields. A missing file has none.
func readTable(tree *rootfs.Tree, name string, fields int) (rows [][]string) {
	file, err := tree.Open(name)
	if err != nil {
		return nil
	}
	text, _ := io.ReadAll(io.LimitReader(file, maxTableBytes))
	for line := range strings.Lines(string(text)) {
		if row := strings.Split(strings.TrimSpace(line), ":"); len(row) >= fields {
			rows = append(rows, row)
		}
	}
	return rows
}
