package locks

import (
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/log"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/lock"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/mm"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
)

// revive claims the locks that a restore has brought back in gVisor's tables. No task has run code yet.
func revive(t *kernel.Task, marks map[*vfs.FileDescription]string) {
	var files, stale []*vfs.FileDescription
	for file, mark := range marks {
		if !file.TryIncRef() { // its process was ending
			continue
		}
		defer file.DecRef(t)
		if mark == lost {
			stale = append(stale, file)
		} else {
			files = append(files, file)
		}
	}
	for path, family := range families(stale, pathOf) {
		c := &claim{path: path, decided: make(chan struct{}), isLost: true, isVoid: true}
		close(c.decided)
		for _, file := range family {
			c.add(file)
		}
	}
	for path, family := range families(files, pathOf) {
		c := &claim{path: path, decided: make(chan struct{})}
		for _, file := range family {
			c.include(file, marks[file])
		}
		isDecided := c.try(false)
		if isDecided && !c.isLost {
			continue
		}
		// No guard can make a write to memory wait.
		if wasMapped := cutMappings(t, family); !isDecided && wasMapped {
			c.files[0].mark = unreadable
			isDecided = c.try(true)
		}
		if isDecided {
			c.void()
		} else {
			go c.keepTrying()
		}
	}
}

func (c *claim) add(file *vfs.FileDescription) {
	mu.Lock()
	defer mu.Unlock()
	claims[file] = c
	hasClaims.Store(true)
}

func (c *claim) include(file *vfs.FileDescription, mark string) {
	taking.Lock()
	defer taking.Unlock()
	for _, isFlock := range []bool{false, true} {
		table := tableOf(file, isFlock)
		if table == nil || table.TestRegion(context.Background(), c, lock.WriteLock, wholeFile).Type == unix.F_UNLCK {
			continue
		}
		m, err := mirrorOf(file, isFlock)
		if err != nil {
			empty(table)
			mark = unreadable
			continue
		}
		m.catchUp()
		mu.Lock()
		m.claim, c.mirrors = c, append(c.mirrors, m)
		mu.Unlock()
	}
	fd, err := reopen(file, unix.O_RDONLY)
	if err != nil {
		fd, mark = -1, unreadable
	}
	c.files = append(c.files, claimedFile{file, fd, pathOf(file), mark})
	c.add(file)
}

// cutMappings keeps all processes from writing to the files through memory, and reports whether any could.
func cutMappings(t *kernel.Task, files []*vfs.FileDescription) (found bool) {
	paths := map[[2]uint64]string{}
	for _, file := range files {
		paths[[2]uint64{file.DeviceID(), file.InodeID()}] = pathOf(file)
	}
	spaces := map[*mm.MemoryManager]bool{}
	for _, other := range t.Kernel().TaskSet().Root.Tasks() {
		other.WithMuLocked(func(other *kernel.Task) {
			if space := other.MemoryManager(); space != nil && !spaces[space] && space.IncUsers() {
				spaces[space] = true
			}
		})
	}
	for space := range spaces {
		mapped := map[hostarch.AddrRange]string{}
		space.ReadMapsDataInto(t, func(start, end hostarch.Addr, access hostarch.AccessType, private string, _ uint64, major, minor uint32, inode uint64, _ string) {
			if path, isOurs := paths[[2]uint64{uint64(major)<<20 | uint64(minor), inode}]; isOurs && private == "s" && access.Write {
				mapped[hostarch.AddrRange{Start: start, End: end}] = path
			}
		})
		for at, path := range mapped {
			if found = true; cut(t, space, at, path) != nil {
				log.Warningf("A mapping of %q is still writable", path)
			}
		}
		space.DecUsers(t)
	}
	return found
}

// cut gives SQLite a blank index, which it meets with an error. Any other writer gets SIGSEGV.
func cut(t *kernel.Task, space *mm.MemoryManager, at hostarch.AddrRange, path string) error {
	if !isWALIndex(path) {
		return space.MProtect(at.Start, uint64(at.Length()), hostarch.Read, false)
	}
	_, err := space.MMap(t, memmap.MMapOpts{
		Addr: at.Start, Length: uint64(at.Length()), Fixed: true, Unmap: true, Private: true,
		Perms: hostarch.ReadWrite, MaxPerms: hostarch.AnyAccess,
	})
	return err
}
