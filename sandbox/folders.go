package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/cellblock/cellblock/sandbox/sentry/abi"
)

const (
	workspace = "/workspace"
	userID    = abi.UserID
	nobodyID  = 65534
	// goferID is the host's id for a root gateway's gofer. It is -1 in 16 bits, so no account has it.
	goferID = 65535

	// privateDir is closed to user code, to whom the gateway's files may seem to belong.
	privateDir = ownDir + "/host"
)

// stagingDir is where gVisor mounts host folders; the guest binds them to their
// destinations. The gofer connects to a socket by its path beneath this one,
// which is too long for a socket address. So the link is the only host socket in reach.
var stagingDir = privateDir + "/" + strings.Repeat("_", len(unix.RawSockaddrUnix{}.Path))

// Folder is a host folder, and the slot of Options.Mounts that shows it.
type Folder struct{ Source, Destination string }

// owner is the host's user and group that user code stands for.
type owner struct{ uid, gid uint32 }

func validateSlots(slots []string) error {
	for i, slot := range slots {
		if name, isData := strings.CutPrefix(slot, "/data/"); slot != workspace && (!isData || !validName.MatchString(name)) {
			return fmt.Errorf("a host folder can't go at %q, only at %s or /data/NAME", slot, workspace)
		}
		if i > 0 && slots[i-1] >= slot {
			return fmt.Errorf("the mounts %q are not sorted and distinct", slots)
		}
	}
	return nil
}

// fillSlots gives each slot its folder, or a new empty one, in the slots' order.
func (s *Sandbox) fillSlots(given []Folder) ([]Folder, owner, error) {
	slots := s.record.Spec.Options.slots()
	folders := make([]Folder, len(slots))
	for _, folder := range given {
		i := slices.Index(slots, folder.Destination)
		if i < 0 || folders[i].Source != "" {
			return nil, owner{}, fmt.Errorf("the sandbox has no free slot at %q, its slots being %q", folder.Destination, slots)
		}
		source, err := filepath.EvalSymlinks(folder.Source)
		if err == nil {
			source, err = filepath.Abs(source)
		}
		if err != nil || folder.Source == "" {
			return nil, owner{}, fmt.Errorf("find the folder for %s: %w", folder.Destination, errors.Join(err, os.ErrNotExist))
		}
		folders[i] = Folder{source, folder.Destination}
	}
	who := owner{uint32(os.Geteuid()), uint32(os.Getegid())}
	for i, slot := range slots {
		if folders[i].Source == "" {
			folders[i] = Folder{s.path(fmt.Sprint("slot-", i)), slot}
			if err := os.Mkdir(folders[i].Source, 0o755); err != nil {
				return nil, owner{}, err
			}
		}
		var stat unix.Stat_t
		if err := unix.Stat(folders[i].Source+"/.", &stat); err != nil {
			return nil, owner{}, fmt.Errorf("open the folder for %s: %w", slot, err)
		}
		if os.Geteuid() == 0 { // the last decides, and /workspace sorts last
			who = owner{stat.Uid, stat.Gid}
		}
	}
	return folders, who, nil
}

// addFolders mounts host folders, and has the gofer see their owner as user code's uid.
func addFolders(oci *specs.Spec, folders []Folder, who owner, version int) {
	for _, folder := range folders {
		access := "ro"
		if folder.Destination == workspace {
			access = "rw"
		}
		// Without a cache of names, gVisor holds only the host files that are in use.
		oci.Mounts = append(oci.Mounts, specs.Mount{
			Destination: stagingDir + folder.Destination, Type: "bind", Source: folder.Source,
			Options: []string{"bind", access, "nosuid", "dcache=0"}})
		oci.Process.Args = append(oci.Process.Args, "bind", stagingDir+folder.Destination, folder.Destination)
	}
	// With one id to map, runsc runs the gofer as the first process's user. The guest becomes root by itself.
	oci.Process.User = specs.User{UID: userID, GID: userID}
	oci.Process.Capabilities.Inheritable = oci.Process.Capabilities.Permitted
	oci.Process.Capabilities.Ambient = oci.Process.Capabilities.Permitted
	oci.Linux.Namespaces = []specs.LinuxNamespace{{Type: specs.UserNamespace}}
	oci.Linux.UIDMappings, oci.Linux.GIDMappings = idMap(who.uid, version), idMap(who.gid, version)
}

// idMap shows a host id as userID. Root maps the other ordinary ids too, since
// the gofer's capabilities count only for files whose user and group are mapped.
func idMap(host uint32, version int) []specs.LinuxIDMapping {
	if os.Geteuid() != 0 {
		return []specs.LinuxIDMapping{{ContainerID: userID, HostID: host, Size: 1}}
	}
	if version < firstWithRoot {
		return swappingIDMap(host)
	}
	// They show as ids that no account in the sandbox can take, and over which its root has no power.
	gofer := uint32(goferID)
	if host == gofer {
		gofer--
	}
	runs := []specs.LinuxIDMapping{{ContainerID: 0, HostID: gofer, Size: 1}, {ContainerID: userID, HostID: host, Size: 1}}
	for _, others := range [][2]uint32{{0, min(host, gofer)}, {min(host, gofer) + 1, gofer}} {
		if first, end := others[0], others[1]; first < end {
			runs = append(runs, specs.LinuxIDMapping{ContainerID: abi.HostIDs + first, HostID: first, Size: end - first})
		}
	}
	return runs
}

// swappingIDMap shows the other ids as they are, which is safe only in a sandbox without root.
func swappingIDMap(host uint32) []specs.LinuxIDMapping {
	moved := map[uint32]uint32{host: userID, userID: host}
	if host == 0 { // the gofer is id 0, and should not be a person's
		moved[0], moved[nobodyID] = nobodyID, userID
	}
	var runs []specs.LinuxIDMapping
	for id := range uint32(1 << 16) {
		to, isMoved := moved[id]
		if !isMoved {
			to = id
		}
		if last := len(runs) - 1; last >= 0 && runs[last].HostID+runs[last].Size == to {
			runs[last].Size++
		} else {
			runs = append(runs, specs.LinuxIDMapping{ContainerID: id, HostID: to, Size: 1})
		}
	}
	return runs
}
