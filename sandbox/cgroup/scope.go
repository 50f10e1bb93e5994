package cgroup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
)

// On cgroup v2 systemd owns the tree, and a program that a shell starts shares the shell's
// cgroup. Only in a scope that systemd has delegated to it can it make groups.

const scopeTimeout = time.Minute

// ErrNoScope is part of why a controller is missing, when systemd was asked in vain.
var ErrNoScope = errors.New("systemd gave no scope")

// claiming is held while the process changes its cgroup.
var claiming sync.Mutex

// Find works out which controllers the caller can use. Where its cgroup can't limit sandboxes and
// systemd runs, the whole process first moves to the scope NAME.scope, which ends once it is empty.
func Find(name string) *Parent {
	_, noSystemd := os.Stat("/run/systemd/system")
	return findOrMove("/proc/self", os.Getpid(), name+".scope", noSystemd == nil, enterScope)
}

// Claim is Find, and makes the parent ready for groups. It must come before the caller starts
// a process, which would stay behind.
func Claim(name string) *Parent {
	claiming.Lock()
	defer claiming.Unlock()
	p := Find(name)
	p.claim()
	return p
}

// A scope is what a process asks systemd for.
type scope struct {
	name string
	pid  int
	// before is the unit that the process leaves, and memoryBytes its limit there, or 0.
	before      string
	memoryBytes int64
}

func findOrMove(procDir string, self int, name string, hasSystemd bool, enter func(scope) error) *Parent {
	p := find(procDir, self)
	if !hasSystemd || !p.mayLeave || (p.Missing[CPU] == nil && p.Missing[Memory] == nil) {
		return p
	}
	if err := enter(scope{name: name, pid: self, before: unitOf(p.own), memoryBytes: memoryCeiling(procDir)}); err != nil {
		for controller, why := range p.Missing {
			p.Missing[controller] = fmt.Errorf("%w, and %w: %w", why, ErrNoScope, err)
		}
		return p
	}
	return find(procDir, self)
}

// unitOf names the innermost service or scope that holds a cgroup.
func unitOf(dir string) string {
	for ; len(dir) > 1; dir = filepath.Dir(dir) {
		if name := filepath.Base(dir); strings.HasSuffix(name, ".service") || strings.HasSuffix(name, ".scope") {
			return name
		}
	}
	return ""
}

func enterScope(s scope) error {
	ctx, cancel := context.WithTimeout(context.Background(), scopeTimeout)
	defer cancel()
	connection, err := dialSystemd(ctx, os.Geteuid())
	if err != nil {
		return err
	}
	defer connection.Close()
	dismiss, err := leaveStandIn()
	if err != nil {
		return err
	}
	if err = s.enter(ctx, connection); err != nil {
		dismiss()
	}
	return err
}

// A manager is the part of systemd's API that is in use.
type manager interface {
	StartTransientUnitContext(ctx context.Context, name, mode string, properties []systemd.Property, result chan<- string) (int, error)
	AttachProcessesToUnit(ctx context.Context, unit, subgroup string, pids []uint32) error
}

func (s scope) enter(ctx context.Context, m manager) error {
	err := s.start(ctx, m)
	if !isRefusal(err, "org.freedesktop.systemd1.UnitExists") {
		return err
	}
	// Sandboxes that outlived the last gateway keep its scope. In another, this one would lose the
	// cause of the last one's death, since systemd removes a scope as soon as it is empty.
	if m.AttachProcessesToUnit(ctx, s.name, "/"+gatewayLeaf, []uint32{uint32(s.pid)}) == nil {
		return nil
	}
	s.name = fmt.Sprintf("%s-%d.scope", strings.TrimSuffix(s.name, ".scope"), s.pid) // that one is ending
	return s.start(ctx, m)
}

func (s scope) start(ctx context.Context, m manager) error {
	property := func(name string, value any) systemd.Property {
		return systemd.Property{Name: name, Value: dbus.MakeVariant(value)}
	}
	properties := []systemd.Property{
		systemd.PropDescription("Cellblock and its sandboxes"), systemd.PropPids(uint32(s.pid)),
		property("Delegate", true), property("TasksMax", ^uint64(0)), property("CollectMode", "inactive-or-failed"),
	}
	if s.before != "" { // so a shutdown stops that unit first, and the stand-in has time to act
		properties = append(properties, systemd.PropBefore(s.before))
	}
	if s.memoryBytes > 0 {
		properties = append(properties, property("MemoryMax", uint64(s.memoryBytes)))
	}
	// One sandbox that runs out of memory must not stop the whole scope. Before version 253
	// systemd never stops it, and refuses the setting.
	result := make(chan string, 1)
	_, err := m.StartTransientUnitContext(ctx, s.name, "fail", append(properties, property("OOMPolicy", "continue")), result)
	if isRefusal(err, "org.freedesktop.DBus.Error.PropertyReadOnly") {
		_, err = m.StartTransientUnitContext(ctx, s.name, "fail", properties, result)
	}
	if err != nil {
		return err
	}
	select {
	case outcome := <-result:
		if outcome != "done" {
			return fmt.Errorf("the start of %s ended as %q", s.name, outcome)
		}
		return nil
	case <-ctx.Done():
		return fmt.Errorf("%s did not start within %v", s.name, scopeTimeout)
	}
}

func isRefusal(err error, name string) bool {
	refusal, ok := errors.AsType[dbus.Error](err)
	return ok && refusal.Name == name
}

// dialSystemd reaches the machine's manager for root, and otherwise the user's own: over D-Bus,
// or directly where that doesn't run. The environment is not asked, since su keeps another user's.
func dialSystemd(ctx context.Context, uid int) (*systemd.Conn, error) {
	dir, bus := "/run", "/run/dbus/system_bus_socket"
	if uid != 0 {
		dir = fmt.Sprint("/run/user/", uid)
		bus = dir + "/bus"
	}
	options := []dbus.ConnOption{dbus.WithContext(ctx), dbus.WithAuth(dbus.AuthExternal(fmt.Sprint(uid)))}
	if connection, err := systemd.NewConnection(func() (*dbus.Conn, error) { return dbus.Connect("unix:path="+bus, options...) }); err == nil {
		return connection, nil
	}
	return systemd.NewConnection(func() (*dbus.Conn, error) {
		direct, err := dbus.Dial("unix:path="+dir+"/systemd/private", options...)
		if err != nil {
			return nil, err
		}
		return direct, direct.Auth([]dbus.Auth{dbus.AuthExternal(fmt.Sprint(uid))}) // the end of ctx closes it
	})
}
