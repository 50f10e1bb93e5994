package userfiles

import (
	"fmt"
	"os/user"
	"strconv"
)

// userID is the session's user's, and its group's.
const userID = 1000

// A register names the ids of users or of groups, and looks each up once.
type register struct {
	known  map[uint32]string
	lookUp func(id string) string
}

var (
	users = newRegister(func(id string) string {
		if found, err := user.LookupId(id); err == nil {
			return found.Username
		}
		return ""
	})
	groups = newRegister(func(id string) string {
		if found, err := user.LookupGroupId(id); err == nil {
			return found.Name
		}
		return ""
	})
)

// newRegister leaves the two usual ids to the host, so that most requests read no more files.
func newRegister(lookUp func(id string) string) register {
	return register{map[uint32]string{0: "", userID: ""}, lookUp}
}

func (r register) nameOf(id uint32) string {
	name, isKnown := r.known[id]
	if !isKnown {
		name = fmt.Sprintf("%.64s", r.lookUp(strconv.Itoa(int(id))))
		r.known[id] = name
	}
	return name
}
