package guest

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/cellblock/cellblock/internal/textfile"
	"github.com/cellblock/cellblock/sandbox/guest/userfiles"
	"github.com/cellblock/cellblock/sandbox/link"
)

const (
	kernelspecsRole    = "kernelspecs"
	maxKernelspecs     = 32
	maxKernelspecBytes = 16 << 10
	searchPatience     = 30 * time.Second
)

// searchKernelspecs has a process of the user do it, since the guest opens no path of the user's choosing.
func (g *guest) searchKernelspecs(session link.KernelSpec) (found []link.Kernelspec, err error) {
	answer, theirs, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer answer.Close()
	session.Env = maps.Collect(maps.All(session.Env))
	session.Env["GOMAXPROCS"] = "1"
	pid, _, err := g.reaper.startRole(kernelspecsRole, session, nil, [3]*os.File{nil, theirs, nil}, false)
	if closeFiles(theirs); err == nil {
		_ = answer.SetReadDeadline(time.Now().Add(searchPatience))
		if err = link.ReadJSON(answer, &found); errors.Is(err, os.ErrDeadlineExceeded) {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	}
	if err != nil {
		return nil, userfiles.Refuse(link.CauseBusy, "the search for kernelspecs failed, as it does at the session's limit on processes: %v", err)
	}
	return found, nil
}

// tellKernelspecs runs as the user.
func tellKernelspecs() error { return link.WriteJSON(os.Stdout, findKernelspecs(os.Getenv)) }

// findKernelspecs looks where Jupyter would, and beside every folder of PATH, which finds conda's
// and a virtual environment's. Of two with one name, the first wins.
func findKernelspecs(env func(string) string) (found []link.Kernelspec) {
	roots := append(filepath.SplitList(env("JUPYTER_PATH")), cmp.Or(env("JUPYTER_DATA_DIR"), homeDir+"/.local/share/jupyter"))
	for _, programs := range append(filepath.SplitList(env("PATH")), "/usr/local/bin", "/usr/bin") {
		roots = append(roots, filepath.Join(programs, "../share/jupyter"))
	}
	for _, root := range roots {
		for _, entry := range firstNames(filepath.Join(root, "kernels")) {
			spec := link.Kernelspec{Name: strings.ToLower(entry), Folder: filepath.Join(root, "kernels", entry)}
			if len(found) == maxKernelspecs || slices.ContainsFunc(found, func(other link.Kernelspec) bool { return other.Name == spec.Name }) {
				continue
			}
			if spec.Content = readKernelspec(filepath.Join(spec.Folder, "kernel.json")); spec.Content != nil {
				found = append(found, spec)
			}
		}
	}
	return found
}

func firstNames(path string) []string {
	folder, err := os.OpenFile(path, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil
	}
	defer folder.Close()
	names, _ := folder.Readdirnames(4 * maxKernelspecs) // it may be empty
	slices.Sort(names)
	return names
}

// readKernelspec gives nil for anything but a small file of JSON. The user may have put a pipe there.
func readKernelspec(path string) json.RawMessage {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	content, err := io.ReadAll(io.LimitReader(file, maxKernelspecBytes))
	if content = textfile.Decode(content); err != nil || !json.Valid(content) {
		return nil
	}
	return content
}
