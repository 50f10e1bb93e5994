package debian

import (
	"regexp"
	"strings"
)

// A Verb is something that dpkg does to a package, by apt's name for it.
type Verb string

// The verbs.
const (
	Unpack    Verb = "Inst"
	Configure Verb = "Conf"
	Remove    Verb = "Remv"
)

// A Batch is one run of dpkg. Its targets are archives' file names for Unpack, and else packages.
type Batch struct {
	Verb    Verb
	Targets []string
}

// A Plan is the order in which apt would have dpkg work.
type Plan []Batch

// Archives lists the files that the plan unpacks.
func (p Plan) Archives() []string {
	var names []string
	for _, batch := range p {
		if batch.Verb == Unpack {
			names = append(names, batch.Targets...)
		}
	}
	return names
}

// As in "Inst libc6 [2.41-12] (2.43-7 Debian:testing [amd64]) []" and "Remv mawk [1.3.4]".
var actionPattern = regexp.MustCompile(`(?m)^(Inst|Conf|Remv) ([^\s:]+)\S*(?: \[\S+\])?(?: \((\S+) .*?\[(\w+)\]\))?`)

// readPlan reads what `apt-get --simulate` prints.
func readPlan(simulation string) Plan {
	var plan Plan
	for _, action := range actionPattern.FindAllStringSubmatch(simulation, -1) {
		verb, target := Verb(action[1]), action[2]
		if verb == Unpack {
			target += "_" + strings.ReplaceAll(action[3], ":", "%3a") + "_" + action[4] + ".deb"
		}
		if len(plan) == 0 || plan[len(plan)-1].Verb != verb {
			plan = append(plan, Batch{Verb: verb})
		}
		last := &plan[len(plan)-1]
		last.Targets = append(last.Targets, target)
	}
	return plan
}
