package cgroup

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

const self = 4242

// tree is a stand-in for /proc/self and a cgroup mount, made of plain files.
type tree struct {
	t    *testing.T
	root string
}

func (f tree) put(files map[string]string) {
	for name, text := range files {
		path := filepath.Join(f.root, name)
		f.check(os.MkdirAll(filepath.Dir(path), 0o755))
		f.check(os.WriteFile(path, []byte(strings.ReplaceAll(text, "$ROOT", f.root)), 0o644))
	}
}

func (f tree) expect(files map[string]string) {
	f.t.Helper()
	for name, want := range files {
		if got, err := os.ReadFile(filepath.Join(f.root, name)); err != nil || string(got) != want {
			f.t.Errorf("%s holds %q (%v), want %q", name, got, err, want)
		}
	}
}

func (f tree) check(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func TestUnifiedParent(t *testing.T) {
	all := []string{CPU, Disk, Memory, Processes}
	for _, c := range []struct {
		name, own, parent, members, offered string
		machineRoot                         bool
		lastMoved, enabled                  string
		missing                             []string
	}{
		{name: "alone in a scope", own: "/a.scope", parent: "a.scope", members: "4242\n", offered: "cpuset cpu io memory pids",
			lastMoved: "4242", enabled: "+cpu +memory +pids +io"},
		{name: "shared with a shell", own: "/a.scope", parent: "a.scope", members: "7\n4242\n", offered: "cpu io memory pids", missing: all},
		{name: "a container's root", own: "/", members: "9000\n4242\n", offered: "cpu io memory pids",
			lastMoved: "9000", enabled: "+cpu +memory +pids +io"},
		{name: "the machine's root", own: "/", members: "1\n4242\n", offered: "cpu io memory pids", machineRoot: true, enabled: "+cpu +memory +pids +io"},
		{name: "already in the leaf", own: "/a.scope/" + gatewayLeaf, parent: "a.scope", offered: "cpu io memory pids", enabled: "+cpu +memory +pids +io"},
		{name: "without CPU", own: "/a.scope", parent: "a.scope", members: "4242\n", offered: "cpuset io memory pids",
			lastMoved: "4242", enabled: "+memory +pids +io", missing: []string{CPU}},
		{name: "outside the namespace", own: "/../other", members: "4242\n", offered: "cpu io memory pids", missing: all},
	} {
		t.Run(c.name, func(t *testing.T) {
			f, dir := tree{t, t.TempDir()}, filepath.Join("mount", c.parent)
			control, leaf := dir+"/cgroup.subtree_control", dir+"/"+gatewayLeaf+"/cgroup.procs"
			f.put(map[string]string{
				"proc/cgroup":    "0::" + c.own + "\n",
				"proc/mountinfo": "30 1 0:26 / $ROOT/mount rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n",
				control:          "", leaf: "", dir + "/cgroup.procs": c.members, dir + "/cgroup.controllers": c.offered,
			})
			if !c.machineRoot {
				f.put(map[string]string{dir + "/cgroup.type": "domain\n"})
			}
			p := find(filepath.Join(f.root, "proc"), self)
			f.expect(map[string]string{control: "", leaf: ""})
			p.claim()
			f.expect(map[string]string{control: c.enabled, leaf: c.lastMoved})
			if missing := slices.Sorted(maps.Keys(p.Missing)); !slices.Equal(missing, c.missing) {
				t.Errorf("missing %v, want %v", p.Missing, c.missing)
			}
			var want []string
			if c.enabled != "" {
				want = []string{filepath.Join(f.root, dir, "child")}
			}
			if got := p.Group("child").Folders(); !slices.Equal(got, want) {
				t.Errorf("the group is in %v, want %v", got, want)
			}
		})
	}
}

func TestUnifiedGroup(t *testing.T) {
	f := tree{t, t.TempDir()}
	g := Group{Unified: true, Dirs: map[string]string{CPU: f.root, CPUTime: f.root, Memory: f.root, Processes: f.root, Disk: f.root}}
	f.put(map[string]string{
		"memory.max": "max", "memory.swap.max": "max", "memory.oom.group": "0", "pids.max": "max", "cpu.max": "max 100000",
		"cpu.stat":      "usage_usec 1500\nuser_usec 1000\n",
		"memory.stat":   "anon 100\nfile 9000\nshmem 20\nanon_thp 50\n",
		"memory.events": "max 3\noom 1\noom_kill 0\n",
	})
	f.check(g.limit(1<<30, 99))
	f.check(g.SetCPUs(0.5))
	f.expect(map[string]string{"memory.max": "1073741824", "memory.swap.max": "0", "memory.oom.group": "1", "pids.max": "99", "cpu.max": "50000 100000"})
	f.check(g.SetCPUs(0))
	f.expect(map[string]string{"cpu.max": "max 100000"})

	f.put(map[string]string{"io.max": "", "io.stat": "8:0 rbytes=5 wbytes=7 rios=1\n8:16 rbytes=30 wbytes=0 dbytes=9\n"})
	f.check(g.SetDiskRate("8:0", 1000))
	f.expect(map[string]string{"io.max": "8:0 rbps=1000 wbps=1000"})
	f.check(g.SetDiskRate("8:0", 0))
	f.expect(map[string]string{"io.max": "8:0 rbps=max wbps=max"})
	if moved, err := g.DiskBytes(); moved != 42 || err != nil {
		t.Errorf("disk bytes are %d, %v", moved, err)
	}

	if spent, err := g.CPUTime(); spent != 1500*time.Microsecond || err != nil {
		t.Errorf("CPU time is %v, %v", spent, err)
	}
	if used, peak, err := g.Memory(); used != 120 || peak != 0 || err != nil || g.OutOfMemory() {
		t.Errorf("memory is %d, peak %d, %v, out of memory %v", used, peak, err, g.OutOfMemory())
	}
	f.put(map[string]string{"memory.events": "oom 1\noom_kill 2\n", "memory.peak": "500\n"})
	if _, peak, _ := g.Memory(); peak != 500 || !g.OutOfMemory() {
		t.Errorf("the peak is %d, out of memory %v", peak, g.OutOfMemory())
	}
}

// A container without a cgroup namespace sees only its subtree, and
// controllers may share a hierarchy.
func TestV1Parent(t *testing.T) {
	f := tree{t, t.TempDir()}
	f.put(map[string]string{
		"proc/cgroup": "5:pids:/elsewhere\n4:cpu,cpuacct:/docker/a\n3:memory:/docker/a/job:1\n0::/\n",
		"proc/mountinfo": `1 0 0:1 /docker/a $ROOT/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct
2 0 0:2 /docker/a $ROOT/the\040memory rw - cgroup cgroup rw,memory
3 0 0:3 /docker/a $ROOT/pids rw - cgroup cgroup rw,pids
4 0 0:4 / $ROOT/unified rw - cgroup2 cgroup2 rw
`,
		"cpu,cpuacct/tasks": "", "the memory/job:1/tasks": "", "pids/tasks": "",
	})
	p := find(filepath.Join(f.root, "proc"), self)
	g := p.Group("child")
	if want := []string{f.root + "/cpu,cpuacct/child", f.root + "/the memory/job:1/child"}; g.Unified || !slices.Equal(g.Folders(), want) {
		t.Errorf("the group is %+v, want %v", g, want)
	}
	if len(p.Missing) != 2 || p.Missing[Processes] == nil || p.Missing[Disk] == nil {
		t.Errorf("missing %v", p.Missing)
	}
}

func TestMemoryCeiling(t *testing.T) {
	for _, version := range []struct{ membership, filesystem, file, none string }{
		{"0::", "cgroup2 cgroup2 rw", "memory.max", "max"},
		{"4:memory:", "cgroup cgroup rw,memory", "memory.limit_in_bytes", "9223372036854771712"},
	} {
		for want, limits := range map[int64][2]string{0: {version.none, version.none}, 500: {"500", version.none}, 300: {"900", "300"}, 200: {"200", "700"}} {
			f := tree{t, t.TempDir()}
			f.put(map[string]string{
				"proc/cgroup": version.membership + "/pod/own\n", "proc/mountinfo": "30 1 0:26 / $ROOT/mount rw - " + version.filesystem + "\n",
				"mount/cgroup.procs": "", "mount/pod/cgroup.procs": "", "mount/pod/own/cgroup.procs": "", version.file: "1\n",
				"mount/pod/" + version.file: limits[0] + "\n", "mount/pod/own/" + version.file: limits[1] + "\n",
			})
			if got := memoryCeiling(filepath.Join(f.root, "proc")); got != want {
				t.Errorf("%s of %v gives %d", version.file, limits, got)
			}
		}
	}
}
