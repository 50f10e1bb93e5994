package cgroup

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
)

func TestAScopeIsAskedForOnlyWhereItHelps(t *testing.T) {
	const all = "cpu io memory pids"
	for _, c := range []struct {
		name, own, members, offered, ceiling string
		v1, noSystemd, refused               bool
		want                                 scope
		limited                              bool
	}{
		{name: "a shell's", own: "/user.slice/session-3.scope", members: "7\n4242\n", offered: all, want: scope{before: "session-3.scope"}, limited: true},
		{name: "a service's that is not delegated", own: "/system.slice/my.service", members: "4242\n", offered: "memory pids", ceiling: "5000",
			want: scope{before: "my.service", memoryBytes: 5000}, limited: true},
		{name: "refused", own: "/a.scope/tab", members: "7\n4242\n", offered: all, refused: true, want: scope{before: "a.scope"}},
		{name: "delegated already", own: "/a.scope", members: "4242\n", offered: all, limited: true},
		{name: "delegated without io", own: "/a.scope", members: "4242\n", offered: "cpu memory pids", limited: true},
		{name: "the unit's, without CPU", own: "/cellblock-sandboxes.service/" + gatewayLeaf, offered: "memory pids"},
		{name: "a container's, without CPU", own: "/", members: "1\n4242\n", offered: "memory pids"},
		{name: "no systemd", own: "/a", members: "7\n4242\n", offered: all, noSystemd: true},
		{name: "cgroup v1", own: "/a.scope", v1: true},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := tree{t, t.TempDir()}
			moveTo := func(own, members, offered string) {
				dir := filepath.Join("mount", strings.TrimSuffix(own, gatewayLeaf))
				f.put(map[string]string{
					"proc/cgroup": "0::" + own + "\n", dir + "/cgroup.type": "domain\n", dir + "/cgroup.subtree_control": "",
					dir + "/cgroup.procs": members, dir + "/cgroup.controllers": offered, dir + "/memory.max": c.ceiling,
				})
			}
			f.put(map[string]string{"proc/mountinfo": "30 1 0:26 / $ROOT/mount rw - cgroup2 cgroup2 rw\n31 1 0:27 / $ROOT/v1 rw - cgroup cgroup rw,memory\n"})
			moveTo(c.own, c.members, c.offered)
			if c.v1 {
				f.put(map[string]string{"proc/cgroup": "4:memory:" + c.own + "\n0::" + c.own + "\n"})
			}
			var asked scope
			p := findOrMove(filepath.Join(f.root, "proc"), self, "ours.scope", !c.noSystemd, func(s scope) error {
				if asked = s; c.refused {
					return errors.New("no bus")
				}
				moveTo("/"+s.name, fmt.Sprintln(s.pid), all)
				return nil
			})
			if c.want != (scope{}) {
				c.want.name, c.want.pid = "ours.scope", self
			}
			if asked != c.want {
				t.Errorf("asked for %+v, want %+v", asked, c.want)
			}
			why := errors.Join(p.Missing[CPU], p.Missing[Memory])
			if (why == nil) != c.limited || errors.Is(why, ErrNoScope) != c.refused {
				t.Errorf("missing %v", p.Missing)
			}
		})
	}
}

// fakeSystemd answers as systemd does, and notes the calls that took effect.
type fakeSystemd struct {
	isOld, isEnding bool
	exists, outcome string
	calls           []string
}

func (f *fakeSystemd) StartTransientUnitContext(_ context.Context, name, _ string, properties []systemd.Property, result chan<- string) (int, error) {
	has := func(name string) bool {
		return slices.ContainsFunc(properties, func(p systemd.Property) bool { return p.Name == name })
	}
	switch {
	case name == f.exists:
		return 0, dbus.Error{Name: "org.freedesktop.systemd1.UnitExists"}
	case f.isOld && has("OOMPolicy"):
		return 0, dbus.Error{Name: "org.freedesktop.DBus.Error.PropertyReadOnly"}
	}
	f.calls = append(f.calls, fmt.Sprint("start ", name, " ", has("Delegate"), has("OOMPolicy")))
	result <- f.outcome
	return 1, nil
}

func (f *fakeSystemd) AttachProcessesToUnit(_ context.Context, unit, subgroup string, pids []uint32) error {
	if f.isEnding {
		return dbus.Error{Name: "org.freedesktop.DBus.Error.InvalidArgs"}
	}
	f.calls = append(f.calls, fmt.Sprint("attach ", unit, subgroup, pids))
	return nil
}

func TestEnteringAScope(t *testing.T) {
	for _, c := range []struct {
		name, want string
		systemd    fakeSystemd
	}{
		{"a new one", "start ours.scope true true", fakeSystemd{outcome: "done"}},
		{"before systemd 253", "start ours.scope true false", fakeSystemd{isOld: true, outcome: "done"}},
		{"one that sandboxes kept", "attach ours.scope/cellblock-gateway[4242]", fakeSystemd{exists: "ours.scope"}},
		{"one that is ending", "start ours-4242.scope true true", fakeSystemd{exists: "ours.scope", isEnding: true, outcome: "done"}},
		{"a start that fails", "start ours.scope true true", fakeSystemd{outcome: "failed"}},
	} {
		err := scope{name: "ours.scope", pid: self}.enter(t.Context(), &c.systemd)
		if !slices.Equal(c.systemd.calls, []string{c.want}) || (err != nil) != (c.systemd.outcome == "failed") {
			t.Errorf("%s: %q, %v; want %q", c.name, c.systemd.calls, err, c.want)
		}
	}
}
