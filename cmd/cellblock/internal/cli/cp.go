package cli

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cellblock/cellblock/client"
)

// remotePlace matches SESSION:PATH. Any other name with a colon is a local file's.
var remotePlace = regexp.MustCompile(`(?s)^([0-9a-fA-F-]+):(.*)$`)

func cpCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "cp FROM TO", Short: "Copy a file or folder into or out of a session", ValidArgsFunction: completePlace,
		Long:    "Copy a file or folder into or out of a session. One side is SESSION:PATH, and the other is a local path, or - for a stream.\nIf TO is a folder, or ends with a slash, the copy goes inside it.",
		Example: "  cellblock cp sales.csv 3f2a:\n  cellblock cp 3f2a:plots .",
	}
	user := command.Flags().StringP("user", "u", "", "`account` to act as in the session: user or root")
	return onGateway(2, 2, command, func(c *call) error {
		from, to := remotePlace.FindStringSubmatch(c.args[0]), remotePlace.FindStringSubmatch(c.args[1])
		if (from == nil) == (to == nil) {
			return misuse("one of FROM and TO must be SESSION:PATH, and the other local")
		}
		place, local, transfer := from, c.args[1], copyOut
		if to != nil {
			place, local, transfer = to, c.args[0], copyIn
		}
		session, err := c.session(place[1])
		if err != nil {
			return err
		}
		written, err := transfer(c, session.As(*user), cmp.Or(place[2], "."), local)
		if err != nil || written == "-" {
			return err
		}
		return c.printList(map[string]string{"path": written}, nil, nil)
	})
}

// completePlace offers sessions, and leaves files to the shell when none fits.
func completePlace(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	ids, _ := completeSession(cmd, args, typed)
	if len(ids) == 0 {
		return nil, cobra.ShellCompDirectiveDefault
	}
	for i, id := range ids {
		ids[i] = strings.Replace(id, "\t", ":\t", 1)
	}
	return ids, cobra.ShellCompDirectiveNoSpace
}

// nameInside is what a copy is called inside a folder. As with cp, "folder/." means its contents.
func nameInside(source string) string {
	if name := path.Base(source); name != ".." && name != "/" && name != "~" {
		return name
	}
	return "."
}

func copyIn(c *call, session *client.Session, remote, local string) (string, error) {
	if local == "-" {
		_, err := session.Upload(c, remote, c.stdin, nil)
		return remote, err
	}
	file, err := os.Open(local)
	if err != nil {
		return "", err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return "", err
	}
	existing, err := session.Stat(c, remote)
	if err != nil && !errors.Is(err, client.ErrNotFound) {
		return "", err
	}
	if strings.HasSuffix(remote, "/") || (err == nil && existing.IsDir()) {
		remote = path.Join(remote, nameInside(local))
	}
	if !info.IsDir() {
		_, err := session.Upload(c, remote, file, &client.UploadOptions{Mode: info.Mode()})
		return remote, err
	}
	archive, packed := io.Pipe()
	defer archive.Close()
	go func() { packed.CloseWithError(packFolder(packed, local)) }()
	return remote, session.UploadArchive(c, remote, archive)
}

func copyOut(c *call, session *client.Session, remote, local string) (string, error) {
	info, err := session.Stat(c, remote)
	if err != nil {
		return "", err
	}
	var content io.ReadCloser
	if info.IsDir() {
		content, err = session.DownloadArchive(c, remote, "tar")
	} else {
		content, err = session.Download(c, remote)
	}
	if err != nil {
		return "", err
	}
	defer content.Close()
	if local == "-" {
		_, err := io.Copy(forScreen(c.stdout), content)
		return local, err
	}
	// The name comes from the user, never from the sandbox.
	if existing, err := os.Stat(local); strings.HasSuffix(local, "/") || (err == nil && existing.IsDir()) {
		if err := os.MkdirAll(local, 0o777); err != nil {
			return "", err
		}
		local = filepath.Join(local, nameInside(remote))
	}
	if info.IsDir() {
		source := info.Path
		if info.Type == "symlink" {
			source = "" // its real path is not known
		}
		return local, unpackFolder(content, source, local, func(name string) { c.note("Left out %q, a link that could lead out of the folder", name) })
	}
	mode, err := strconv.ParseUint(info.Mode, 8, 32)
	if err != nil || info.Type != "file" {
		mode = 0o666
	}
	return local, saveFile(local, content, fs.FileMode(mode))
}

// saveFile replaces a file in one step, so that a failure leaves the old one.
func saveFile(target string, content io.Reader, mode fs.FileMode) error {
	if resolved, err := filepath.EvalSymlinks(target); err == nil {
		target = resolved
	}
	if existing, err := os.Stat(target); err == nil && !existing.Mode().IsRegular() { // such as /dev/null
		file, err := os.OpenFile(target, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		_, err = io.Copy(file, content)
		return errors.Join(err, file.Close())
	}
	root, err := os.OpenRoot(filepath.Dir(target))
	if err != nil {
		return err
	}
	defer root.Close()
	return replaceFile(root, filepath.Base(target), content, mode)
}

func replaceFile(root *os.Root, name string, content io.Reader, mode fs.FileMode) error {
	if existing, err := root.Lstat(name); err == nil && existing.Mode().IsRegular() {
		mode = existing.Mode() // what was private stays so
	}
	draft := path.Join(path.Dir(name), ".cellblock-"+rand.Text())
	file, err := root.OpenFile(draft, os.O_CREATE|os.O_WRONLY|os.O_EXCL, mode.Perm())
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	if err = errors.Join(err, file.Close()); err == nil {
		err = root.Rename(draft, name)
	}
	if err != nil {
		_ = root.Remove(draft) // the first error is the one to tell
	}
	return err
}
