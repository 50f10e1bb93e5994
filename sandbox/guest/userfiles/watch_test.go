package userfiles

import (
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cellblock/cellblock/sandbox/link"
)

// watchOn starts a worker, and gives a function that takes its changes so far.
func watchOn(t *testing.T, root string) (changes func() []link.Change) {
	t.Helper()
	in, toWorker := io.Pipe()
	fromWorker, out := io.Pipe()
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		(&Worker{In: in, Out: out}).Serve()
	}()
	var reply link.FileReply
	_ = link.WriteJSON(toWorker, link.FileRequest{Action: link.FileWatch, Path: link.Path(root), Recursive: true})
	if err := link.ReadJSON(fromWorker, &reply); err != nil || reply.Error != "" {
		t.Fatal(err, reply.Error)
	}
	return func() (changes []link.Change) {
		defer func() { _, _ = toWorker.Close(), fromWorker.Close(); <-ended }()
		const last = "last"
		_ = os.WriteFile(filepath.Join(root, last), nil, 0o600)
		for body := link.NewBodyReader(fromWorker); ; {
			var change link.Change
			if err := link.ReadJSON(body, &change); err != nil {
				t.Fatal(err)
			}
			if changes = append(changes, change); change.Name == last {
				return changes
			}
		}
	}
}

func namesIn(root string) map[string]bool {
	names := map[string]bool{}
	_ = walk(root, func(_, name string, _ fs.DirEntry, _ error) error {
		names[name] = true
		return nil
	})
	return names
}

func TestChangesAccountForEveryName(t *testing.T) {
	for seed := range uint64(60) {
		random, root := rand.New(rand.NewPCG(seed, 0)), t.TempDir()
		for range 20 {
			meddle(random, root)
		}
		names, changes := namesIn(root), watchOn(t, root)
		for range 80 {
			meddle(random, root)
		}
		for _, change := range changes() {
			switch changed := string(change.Name); change.Type {
			case link.Created:
				names[changed] = true
			case link.Removed, link.Renamed:
				maps.DeleteFunc(names, func(name string, _ bool) bool { return strings.HasPrefix(name+"/", changed+"/") })
			}
		}
		if want := namesIn(root); !maps.Equal(names, want) {
			t.Fatalf("with seed %d the changes give %q, not %q", seed, slices.Sorted(maps.Keys(names)), slices.Sorted(maps.Keys(want)))
		}
	}
}

func TestAFullInboxTellsOnceAndGoesOn(t *testing.T) {
	b := &inbox{notices: make(chan notice, maxNotices+1)}
	for i := range 2 * maxNotices {
		b.put(notice{name: fmt.Sprint(i)})
	}
	for i := range maxNotices {
		if n, _ := b.take(); n.name != fmt.Sprint(i) {
			t.Fatalf("notice %d is %+v", i, n)
		}
		b.put(notice{name: "lost"})
	}
	overflow, _ := b.take()
	b.put(notice{name: "next"})
	if next, _ := b.take(); overflow.mask != unix.IN_Q_OVERFLOW || next.name != "next" {
		t.Errorf("after those that fitted came %+v and %+v", overflow, next)
	}
}
