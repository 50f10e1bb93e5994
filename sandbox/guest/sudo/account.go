package sudo

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

// An account is a line of /etc/passwd, with its groups.
type account struct {
	name, home, shell string
	uid, gid          int
	groups            []int
}

// table reads /etc/passwd or /etc/group, which an image need not have.
func table(path string, width int) (rows [][]string) {
	text, _ := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		if fields := strings.Split(strings.TrimRight(line, "\r\n"), ":"); len(fields) >= width {
			rows = append(rows, fields)
		}
	}
	return rows
}

// rowOf finds a name, or an id that is written as #1000. An id needs no row.
func rowOf(rows [][]string, name string) (row []string, id int, isKnown bool) {
	number, isID := strings.CutPrefix(name, "#")
	at := slices.IndexFunc(rows, func(row []string) bool { return row[0] == name || (isID && row[2] == number) })
	if at >= 0 {
		row, number, isID = rows[at], rows[at][2], true
	}
	parsed, err := strconv.ParseUint(number, 10, 31)
	return row, int(parsed), isID && err == nil
}

func findAccount(name, group string) (account, error) {
	users, groups := table("/etc/passwd", 7), table("/etc/group", 4)
	users = append(users, []string{"root", "", "0", "0", "", RootHome, ""}, []string{"user", "", "1000", "1000", "", userHome, ""})
	row, uid, isKnown := rowOf(users, name)
	if !isKnown {
		return account{}, fmt.Errorf("unknown user %.80s", name)
	}
	a := account{name: name, home: "/", shell: "/bin/sh", uid: uid, gid: uid}
	if row != nil {
		a.name, a.home, a.shell = row[0], row[5], cmp.Or(row[6], a.shell)
		_, a.gid, _ = rowOf(nil, "#"+row[3])
	}
	a.groups = []int{a.gid}
	for _, row := range groups {
		if _, gid, isKnown := rowOf(nil, "#"+row[2]); isKnown && gid != a.gid && slices.Contains(strings.Split(row[3], ","), a.name) {
			a.groups = append(a.groups, gid)
		}
	}
	if group != "" {
		if _, a.gid, isKnown = rowOf(groups, group); !isKnown {
			return account{}, fmt.Errorf("unknown group %.80s", group)
		}
	}
	return a, nil
}
