package userfiles

import (
	"os"
	"path/filepath"

	"github.com/cellblock/cellblock/sandbox/link"
)

// actForUser is root's act, after which the user owns what it has made.
func (w *Worker) actForUser(request link.FileRequest, path string) (link.FileReply, error) {
	target := path
	if request.Action == link.FileMove {
		target = w.resolve(request.To)
	}
	var made []string
	for at := target; !exists(at); at = filepath.Dir(at) {
		if at != target || request.Action != link.FileMove { // what is moved keeps its owner
			made = append(made, at)
		}
	}
	reply, err := w.act(request, path)
	for _, name := range made {
		if err == nil {
			err = os.Lchown(name, userID, userID)
		}
	}
	if err == nil && len(made) > 0 {
		reply.Entry, err = stat(string(reply.Entry.Path))
	}
	return reply, err
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !os.IsNotExist(err)
}
