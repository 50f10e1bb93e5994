package workspace

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func notebookText(id string, sources ...any) []byte {
	cells := []any{}
	for i, source := range sources {
		cells = append(cells, map[string]any{"id": fmt.Sprint(id, i), "source": source})
	}
	text, _ := json.Marshal(map[string]any{"a": []int{1}, "cells": cells})
	return text
}

// A disk changes a workspace as programs on the host do.
type disk struct {
	t *testing.T
	*Files
}

func newDisk(t *testing.T) disk {
	return disk{t, openDefault(t, openStore(t, t.TempDir(), Options{}), "a")}
}

func (d disk) put(name string, text []byte) {
	must(d.t, d.root.MkdirAll(filepath.Dir(name), 0o755), d.Write(name, text, Replace))
}

func (d disk) follow(path string, last Identity, others ...Identity) (string, Identity) {
	return d.Follow(Trail{LastPath: path, Last: last, Others: func() []Identity { return others }})
}

func TestANotebookIsKnownByItsCellsOnceItsInodeIsGone(t *testing.T) {
	original := notebookText("original", "import os", []string{"a = 1\n", "b = 2"}, "plot(a)")
	for name, c := range map[string]struct {
		files   map[string][]byte
		isOlder bool
		want    string
	}{
		"edited":                  {files: map[string][]byte{"a.ipynb": notebookText("original", "all new")}, want: "a.ipynb"},
		"given new ids":           {files: map[string][]byte{"a.ipynb": notebookText("", "import os", "a = 1\nb = 2")}, want: "a.ipynb"},
		"another with its name":   {files: map[string][]byte{"a.ipynb": notebookText("another", "import os")}},
		"renamed by a pull":       {files: map[string][]byte{"x/b.ipynb": original, "a.ipynb": notebookText("another")}, want: "x/b.ipynb"},
		"one of two copies":       {files: map[string][]byte{"b.ipynb": original, "c.ipynb": original}},
		"an older copy":           {files: map[string][]byte{"b.ipynb": original}, isOlder: true},
		"a checkpoint or a draft": {files: map[string][]byte{".ipynb_checkpoints/a.ipynb": original, "a.ipynb~": original}},
	} {
		d := newDisk(t)
		d.put("a.ipynb", original)
		_, id := d.follow("a.ipynb", Identity{})
		must(t, d.root.Rename("a.ipynb", "kept so that its inode is not used again"))
		for name, text := range c.files {
			d.put(name, text)
		}
		if c.isOlder {
			id.Seen += int64(time.Hour)
		} else {
			id.Seen -= int64(time.Hour)
		}
		if path, id := d.follow("a.ipynb", id); id.IsMissing != (c.want == "") || (c.want != "" && path != c.want) {
			t.Errorf("%s: found %q, missing %v; want %q", name, path, id.IsMissing, c.want)
		}
	}
}

func TestANewNotebookIsNeverTakenForOneThatIsMissing(t *testing.T) {
	d := newDisk(t)
	d.put("seen.ipynb", notebookText("original", "x = 1"))
	_, seen := d.follow("seen.ipynb", Identity{})
	must(t, d.root.Rename("seen.ipynb", "kept so that its inode is not used again"))
	for name, last := range map[string]Identity{"seen.ipynb": seen, "never seen.ipynb": {}} {
		trail := Trail{LastPath: name, Last: last, IsOpen: true, HadFile: true, Others: func() []Identity {
			t.Errorf("%s: all notebooks were listed, with nothing to compare", name)
			return nil
		}}
		_, trail.Last = d.Follow(trail)
		d.put(name, notebookText("another"))
		if _, id := d.Follow(trail); !id.IsMissing {
			t.Errorf("%s: the new file was taken for it", name)
		}
		must(t, d.root.Remove(name))
	}
}

func TestNotebooksAreFollowedThroughAnyMovesAndCopies(t *testing.T) {
	random, d := rand.New(rand.NewPCG(1, 2)), newDisk(t)
	var truth, paths [4]string
	var ids [4]Identity
	for i := range truth {
		truth[i] = fmt.Sprint(i, ".ipynb")
		d.put(truth[i], notebookText("same-cells", "x"))
		paths[i], ids[i] = d.follow(truth[i], Identity{})
	}
	for step := range 60 {
		i, j, fresh := random.IntN(4), random.IntN(4), fmt.Sprintf("f%d/n%d.ipynb", random.IntN(3), step)
		must(t, d.root.MkdirAll(filepath.Dir(fresh), 0o755), d.root.Rename(truth[i], fresh))
		old := truth[i]
		if truth[i] = fresh; i == j {
			must(t, d.root.WriteFile(old, notebookText("same-cells", "x"), 0o644))
		} else {
			must(t, d.root.Rename(truth[j], old))
			truth[j] = old
		}
		if random.IntN(3) > 0 {
			continue
		}
		for i := range truth {
			paths[i], ids[i] = d.follow(paths[i], ids[i], ids[:]...)
		}
		if paths != truth {
			t.Fatalf("at step %d the notebooks were found at %q, and are at %q", step, paths, truth)
		}
	}
}

func TestACutNotebookGivesTheMarksBeforeTheCut(t *testing.T) {
	text := string(notebookText("a-cell", "one", []string{"t", "wo"}, []any{[]int{1}}, nil, "three"))
	allIDs, allSources := markCells(strings.NewReader(text))
	if allSources != mark("one")+mark("two")+mark("three") {
		t.Errorf("the sources' marks are %q", allSources)
	}
	for cut := range text {
		if ids, sources := markCells(strings.NewReader(text[:cut])); !strings.HasPrefix(allIDs, ids) || !strings.HasPrefix(allSources, sources) {
			t.Fatalf("%q gave %q and %q", text[:cut], ids, sources)
		}
	}
}

func TestAUsersOwnFilesGoToTheTrash(t *testing.T) {
	own, data := t.TempDir(), t.TempDir()
	t.Setenv("XDG_DATA_HOME", data)
	w, err := openStore(t, t.TempDir(), Options{}).Adopt("a", own)
	must(t, err)
	files, err := w.Open()
	must(t, err)
	defer files.Close()
	for _, trashed := range []string{"a b%.txt", "a b%.2.txt"} {
		must(t, files.Write("a b%.txt", []byte(trashed), Create), files.Discard("a b%.txt"))
		text, textErr := os.ReadFile(filepath.Join(data, "Trash/files", trashed))
		note, noteErr := os.ReadFile(filepath.Join(data, "Trash/info", trashed+".trashinfo"))
		must(t, textErr, noteErr)
		if string(text) != trashed || !strings.Contains(string(note), "\nPath="+own+"/a%20b%25.txt\n") {
			t.Errorf("the trash has %q, with the note %q", text, note)
		}
	}

	outside := t.TempDir()
	must(t, os.WriteFile(filepath.Join(outside, "other"), nil, 0o600), os.Symlink(outside, filepath.Join(own, "link")))
	if files.Discard("link/other") == nil {
		t.Error("a file behind a link out of the folder was taken")
	}
	must(t, files.Write("mine", nil, Create))
	parent, err := os.Open(own)
	must(t, err)
	defer parent.Close()
	if (trash{own, "link"}).take(parent, filepath.Join(own, "mine")) == nil {
		t.Error("a link out of the folder was used as a trash")
	}
}

func TestCellsAreKnownPastANaN(t *testing.T) {
	const notebook = `{"cells": [{"id": "abcdef12", "outputs": [{"data": 0}], "source": "x"}]}`
	ids, sources := markCells(strings.NewReader(notebook))
	if got, same := markCells(strings.NewReader(strings.Replace(notebook, "0", "NaN", 1))); ids == "" || got != ids || same != sources {
		t.Fatalf("got %q and %q, want %q and %q", got, same, ids, sources)
	}
}
