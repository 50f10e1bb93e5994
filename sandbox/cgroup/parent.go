// Package cgroup limits and measures sandboxes with control groups, v1 or v2,
// always beneath the calling process's own. It is the server's own package.
package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// The controllers in use. On v2, CPUTime needs no controller of its own.
const (
	CPU       = "cpu"
	CPUTime   = "cpuacct"
	Memory    = "memory"
	Processes = "pids"
	Disk      = "io" // blkio on v1
)

// limiters are the controllers that enforce something.
var limiters = []string{CPU, Memory, Processes, Disk}

// gatewayLeaf is where the gateway moves on v2, because a cgroup that holds
// processes can't give controllers to its children.
const gatewayLeaf = "cellblock-gateway"

// Parent is the caller's own cgroup, in which groups are made.
type Parent struct {
	// Missing says, for each of CPU, Memory, Processes and Disk that can't be used, why.
	Missing map[string]error

	unified bool
	dirs    map[string]string // by usable controller
	movers  []int             // v2: processes that must move to the leaf first
	own     string            // v2: the caller's cgroup
	// mayLeave is false on v1, and where the cgroup is meant for the caller: the leaf, or a container's root.
	mayLeave bool
}

// find works out which controllers a process can use. It changes nothing.
func find(procDir string, self int) *Parent {
	p := &Parent{Missing: map[string]error{}, dirs: map[string]string{}}
	own, err := ownCgroups(procDir)
	if err != nil {
		p.lose(err)
		return p
	}
	if _, v1 := own[Memory]; !v1 {
		if place, ok := own[""]; ok {
			p.findUnified(place, self)
			return p
		}
	}
	for _, controller := range append([]string{CPUTime}, limiters...) {
		name := controller
		if controller == Disk {
			name = "blkio"
		}
		place, mounted := own[name]
		err := fmt.Errorf("the %s cgroup controller is not mounted", name)
		if mounted {
			err = writable(place.dir)
		}
		if err == nil {
			p.dirs[controller] = place.dir
		} else if controller != CPUTime {
			p.Missing[controller] = err
		}
	}
	return p
}

func (p *Parent) findUnified(own place, self int) {
	p.unified, p.own = true, own.dir
	p.mayLeave = !own.top && filepath.Base(own.dir) != gatewayLeaf
	if filepath.Base(own.dir) == gatewayLeaf && !own.top {
		own = place{dir: filepath.Dir(own.dir)}
	}
	for _, file := range []string{"", "cgroup.procs", "cgroup.subtree_control"} {
		if err := writable(filepath.Join(own.dir, file)); err != nil {
			p.lose(err)
			return
		}
	}
	// Only the machine's root cgroup lacks cgroup.type, and it may hold processes.
	if _, err := os.Stat(filepath.Join(own.dir, "cgroup.type")); err == nil {
		members, err := readPIDs(own.dir)
		if err == nil && !own.top && slices.ContainsFunc(members, func(pid int) bool { return pid != self }) {
			err = fmt.Errorf("the cgroup %s is shared with other processes", own.dir)
		}
		if err != nil {
			p.lose(err)
			return
		}
		p.movers = members
	}
	offered, err := os.ReadFile(filepath.Join(own.dir, "cgroup.controllers"))
	if err != nil {
		p.lose(err)
		return
	}
	p.dirs[CPUTime] = own.dir
	for _, controller := range limiters {
		if slices.Contains(strings.Fields(string(offered)), controller) {
			p.dirs[controller] = own.dir
		} else {
			p.Missing[controller] = fmt.Errorf("the %s controller is not delegated to %s", controller, own.dir)
		}
	}
}

// claim makes the parent ready for groups. What it can't get is added to Missing.
func (p *Parent) claim() {
	dir, usable := p.dirs[CPUTime]
	if !p.unified || !usable {
		return
	}
	if err := moveToLeaf(dir, p.movers); err != nil {
		p.lose(err)
		return
	}
	var enable []string
	for _, controller := range limiters {
		if p.Missing[controller] == nil {
			enable = append(enable, "+"+controller)
		}
	}
	if err := write(dir, "cgroup.subtree_control", strings.Join(enable, " ")); err != nil {
		p.lose(err)
	}
}

func moveToLeaf(dir string, pids []int) error {
	if len(pids) == 0 {
		return nil
	}
	leaf := filepath.Join(dir, gatewayLeaf)
	if err := os.Mkdir(leaf, 0o755); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	for _, pid := range pids {
		if err := write(leaf, "cgroup.procs", strconv.Itoa(pid)); err != nil && !errors.Is(err, unix.ESRCH) {
			return err
		}
	}
	return nil
}

func (p *Parent) lose(why error) {
	clear(p.dirs)
	for _, controller := range limiters {
		p.Missing[controller] = why
	}
}

// Group names a child without making it, so that it can be recorded first.
func (p *Parent) Group(name string) Group {
	g := Group{Unified: p.unified, Dirs: map[string]string{}}
	for controller, dir := range p.dirs {
		g.Dirs[controller] = filepath.Join(dir, name)
	}
	return g
}

func writable(path string) error {
	if err := unix.Access(path, unix.W_OK); err != nil {
		return fmt.Errorf("can't write to %s: %w", path, err)
	}
	return nil
}
