package userfiles

import (
	"errors"
	"os"
	"slices"
	"strings"
	"syscall"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/cellblock/cellblock/sandbox/link"
)

const (
	userSpace = "user."
	// metadataSpace has a file's metadata. It is where code that was written for E2B looks.
	metadataSpace = userSpace + "e2b."
	// maxMirroredBytes of a file's attributes keep its item within one message.
	maxMirroredBytes = 128 << 10
)

// An attribute is one of a file's extended attributes.
type attribute struct {
	Name  link.Path `json:"name"`
	Value []byte    `json:"value"`
}

var attributeBuffer [64 << 10]byte // Linux's limit for a value, and for a list of names

func attributeNames(path, space string) []string {
	n, err := unix.Llistxattr(path, attributeBuffer[:])
	if err != nil || n == 0 {
		return nil
	}
	names := strings.Split(string(attributeBuffer[:n]), "\x00")
	slices.Sort(names)
	return slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, space) })
}

// attributesOf gives those in a space that can be read, and that fit in room without the space's name.
func attributesOf(path, space string, room int) (found []attribute) {
	for _, name := range attributeNames(path, space) {
		n, err := unix.Lgetxattr(path, name, attributeBuffer[:])
		if size := len(name) - len(space) + n; err == nil && size <= room {
			found, room = append(found, attribute{link.Path(name), slices.Clone(attributeBuffer[:n])}), room-size
		}
	}
	return found
}

// matchAttributes does its best: an attribute should not cost a mirror its files.
func matchAttributes(path string, wanted []attribute) {
	for _, name := range attributeNames(path, userSpace) {
		_ = unix.Lremovexattr(path, name)
	}
	for _, a := range wanted {
		_ = unix.Lsetxattr(path, string(a.Name), a.Value, 0)
	}
}

func metadataOf(path string) map[string]string {
	metadata := map[string]string{}
	for _, a := range attributesOf(path, metadataSpace, link.MaxMetadataBytes) {
		if utf8.ValidString(string(a.Name)) && utf8.Valid(a.Value) {
			metadata[string(a.Name[len(metadataSpace):])] = string(a.Value)
		}
	}
	return metadata
}

func setMetadata(file *os.File, metadata map[string]string) error {
	for key, value := range metadata {
		if err := unix.Fsetxattr(int(file.Fd()), metadataSpace+key, []byte(value), 0); errors.Is(err, syscall.EOPNOTSUPP) {
			return Refuse(link.CauseConflict, "files in this folder can't have metadata; upload it without, or to one of the session's own folders")
		} else if err != nil {
			return err
		}
	}
	return nil
}
