package client_test

import (
	"compress/gzip"
	"encoding/json"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/e2e/harness"
)

func notebookOf(t *testing.T, sources ...string) string {
	var cells []harness.Object
	for _, source := range sources {
		cells = append(cells, harness.Object{"cell_type": "code", "source": source})
	}
	text, err := json.Marshal(harness.Object{"nbformat": 4, "cells": cells})
	must(t, err)
	return string(text)
}

func (p *process) in(dir string) *process {
	p.Dir = dir
	return p
}

// holds checks all that is in a folder, but for the folders.
func holds(t *testing.T, dir string, want ...string) {
	t.Helper()
	var got []string
	must(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && (!entry.IsDir() || strings.HasPrefix(entry.Name(), ".cellblock")) {
			got = append(got, name)
		}
		return err
	}))
	if !slices.Equal(got, want) {
		t.Fatalf("%s holds %q, want %q", dir, got, want)
	}
}

func TestARunTakesFilesAndBringsThemBack(t *testing.T) {
	t.Parallel()
	project := t.TempDir()
	write(t, project+"/data/sales.csv", "3,4")
	write(t, project+"/notes/helper.py", "def total(text): return sum(map(int, text.split(',')))")
	write(t, project+"/notes/log.txt", "mine")
	write(t, project+"/notes/secret.txt", "unasked")
	write(t, project+"/notes/report.out-files/total.txt", "mine")
	write(t, project+"/notes/report.ipynb", notebookOf(t, "import helper", "text = open('../data/sales.csv').read()",
		"import gzip, os; print(helper.total(text), file=open('total.txt', 'w')); assert not os.path.exists('secret.txt')",
		"log = open('log.txt', 'a'); log.write(' and more'); os.mkdir('out'); packed = gzip.open('out/open.gz', 'wt'); packed.write('whole'); 1 / 0"))
	run := func(args ...string) *process {
		return cellblock(t, append([]string{"run", "notes/report.ipynb"}, args...)...).in(project)
	}
	run("--allow-errors").exits(0, "add --with notes/helper.py", "add --with data/sales.csv")
	must(t, os.RemoveAll(project+"/notes/report.out-files-2"))
	run("--with", "data", "--with", "notes/helper.py", "--with", "notes/log.txt").exits(1, "Saved 3 files that the code wrote in notes/report.out-files-2/")
	back := project + "/notes/report.out-files-2"
	holds(t, back, "log.txt", "out/open.gz", "total.txt")
	packed, err := gzip.NewReader(strings.NewReader(read(t, back+"/out/open.gz")))
	must(t, err)
	unpacked, err := io.ReadAll(packed)
	must(t, err)
	got := []string{read(t, back+"/total.txt"), read(t, back+"/log.txt"), string(unpacked), read(t, project+"/notes/log.txt"), read(t, project+"/notes/report.out-files/total.txt")}
	if !slices.Equal(got, []string{"7\n", "mine and more", "whole", "mine", "mine"}) {
		t.Fatalf("got %q", got)
	}
}

func TestExecTakesFilesAndBringsThemBack(t *testing.T) {
	t.Parallel()
	dir, elsewhere := t.TempDir(), t.TempDir()
	large := strings.Repeat("\x00\xff\r\n", 200_000)
	write(t, dir+"/my data.csv", "a")
	exec := func(args ...string) *process { return cellblock(t, append([]string{"exec"}, args...)...).in(dir) }
	exec("open('my data.csv')").exits(1, "add --with 'my data.csv'")
	exec("1", "--with", "absent.csv").exits(3, "absent.csv")
	holds(t, dir, "my data.csv")

	exec("--max-files-size", "1MiB", "--with", write(t, elsewhere+"/in.bin", large), `import os, shutil, time
shutil.copy('in.bin', 'copy.bin'); open('empty', 'w'); os.link('empty', 'twin'); open('huge', 'w').truncate(1 << 21)
os.symlink('/etc/passwd', 'link'); os.mkfifo('pipe'); os.mkdir('.git'); open('/tmp/aside.csv', 'w'); open(b'\xff', 'w'); open('\x1b[2J', 'w')
open('shut', 'w'); os.chmod('shut', 0); os.kill(os.getpid(), 9)`).exits(1, "Saved 4 files that the code wrote in cellblock-files/", `\x1b[2J`,
		"Left out huge: it would take the files past their limit of 1 MiB (--max-files-size)", "Left out link: it is a link", "Left out pipe: it is a pipe",
		"Left out .git", "Left out /tmp/aside.csv: it is outside /workspace", "not UTF-8", "Left out shut: it could not be read")
	holds(t, dir+"/cellblock-files", "\x1b[2J", "copy.bin", "empty", "twin")
	if read(t, dir+"/cellblock-files/copy.bin") != large {
		t.Error("the copy differs")
	}

	late := decoded[struct{ Folder string }](t, exec("--json", "-t", "1s", "open('early', 'w').write('x')\nwhile True: pass").exits(124))
	holds(t, filepath.Join(dir, late.Folder), "early")
	exec("-s", newSession(t), "--with", "my data.csv", "open('kept', 'w'); open('my data.csv').read()").prints("'a'\n")
	if entries, _ := os.ReadDir(dir); len(entries) != 3 {
		t.Errorf("the folder has %v", entries)
	}
}

func TestTheGoClientCarriesFiles(t *testing.T) {
	t.Parallel()
	gateway, err := client.New(harness.Shared(t).URL, &client.Options{Token: harness.Token})
	must(t, err)
	cargo := client.Cargo{Files: map[string][]byte{`in/"é".txt`: []byte("text")}, Dir: "in"}
	const code = `open('out', 'w').write(open('"é".txt').read().upper())`
	result, err := gateway.ExecuteOnce(t.Context(), code, &client.OnceOptions{Cargo: cargo})
	must(t, err)
	run, err := gateway.RunNotebook(t.Context(), []byte(notebookOf(t, code)), &client.NotebookOptions{Cargo: cargo})
	must(t, err)
	for _, files := range [][]client.FileChange{result.Files, run.Files} {
		if len(files) != 1 || files[0].Path != "/workspace/in/out" || string(files[0].Content) != "TEXT" {
			t.Errorf("got %+v", files)
		}
	}
}
