package notebooks

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

const clean = `{"nbformat": 4,
"cells": [{"cell_type": "code", "metadata": {"tags": ["parameters"]}, "source": ["é = 1\n", "é"]}]}`

func TestFormsOfOneNotebook(t *testing.T) {
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	for _, saved := range []string{
		clean, wide, "\uFEFF" + strings.NewReplacer("\n", "\r\n", `\n`, `\r\n`).Replace(clean),
		`{"nbformat": 4, "metadata": null, "cells": [{"cell_type": "Code", "id": 7, "source": "é = 1\né"}]}`,
		`{"nbformat": 4, "metadata": {"a": -Infinity}, "cells": [{"cell_type": "code", "source": "é = 1\né", "outputs": [{"data": {"application/json": [NaN]}}]}]}`,
		`{"nbformat": 2, "worksheets": [{"cells": [{"cell_type": "code", "input": ["é = 1", "é"]}]}]}`,
		`{"nbformat": 3, "worksheets": [{"cells": [{"cell_type": "code", "input": ["é = 1", "é"]}]}]}`,
	} {
		if n, err := Read([]byte(saved)); err != nil || len(n.Cells) != 1 || n.Cells[0].Type != Code || n.Cells[0].Source != "é = 1\né" {
			t.Errorf("%q gave %+v, %v", saved, n, err)
		}
	}
}

func TestRefusalsNameTheCause(t *testing.T) {
	for saved, cause := range map[string]string{
		"": "empty", "<html>": "begins with", "{}": "no nbformat", `{"nbformat": 5}`: "format 5", `{"nbformat": 4}`: "no list of cells",
		clean[:40]: "cut short", clean + "}": "more after", "{\n<<<<<<< HEAD": "merge conflict at line 2",
		strings.ReplaceAll(clean, "é", "\xe9"):                                                       "not UTF-8 at line 2",
		strings.ReplaceAll(clean, `"é"`, "5"):                                                        "cell 1",
		strings.ReplaceAll(clean, `"code"`, `"x"`):                                                   `cell_type "x"`,
		strings.ReplaceAll(clean, `"code"`, `[]`):                                                    "array as its cell_type",
		strings.ReplaceAll(clean, `"parameters"`, strings.Repeat("[", 600)+strings.Repeat("]", 600)): "more than 500 deep at line 2",
		`{"nbformat": 4, "cells": [` + strings.Repeat("{},", MaxCells) + `{}]}`:                      "10001 cells",
	} {
		if _, err := Read([]byte(saved)); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q gave %v, want %q", saved, err, cause)
		}
	}
}

func TestWhatIsReadSurvivesWriting(t *testing.T) {
	random, accepted := rand.New(rand.NewPCG(1, 2)), 0
	for range 3000 {
		damaged := []byte(clean)
		damaged[random.IntN(len(damaged))] = byte(random.IntN(128))
		n, err := Read(damaged)
		if err != nil || len(n.Cells) == 0 {
			continue
		}
		accepted++
		file, _ := n.File()
		written := file.Bytes()
		if again, err := Read(written); err != nil || again.Cells[0].Source != n.Cells[0].Source {
			t.Fatalf("%q was written as %q: %v", damaged, written, err)
		}
	}
	if accepted < 100 {
		t.Fatalf("only %d were read", accepted)
	}
}

func TestAFileIsLaidOutAsJupyterDoesIt(t *testing.T) {
	n, _ := Read([]byte(`{"nbformat": 4, "metadata": {"a": 1.0, "z": "<\u00e9>"}, "cells": [{"cell_type": "raw", "metadata": {"tags": "x, y"}, "source": "1\n2"}]}`))
	n.SetKernel("k", "K", "l")
	file, err := n.File()
	var want bytes.Buffer
	_ = json.Indent(&want, []byte(`{"cells":[{"cell_type":"raw","id":"cell-1","metadata":{"tags":["x","y"]},"source":["1\n","2"]}],"metadata":{"a":1.0,`+
		`"kernelspec":{"display_name":"K","language":"l","name":"k"},"language_info":{"name":"l"},"z":"<é>"},"nbformat":4,"nbformat_minor":5}`+"\n"), "", " ")
	if err != nil || string(file.Bytes()) != want.String() {
		t.Fatalf("got %s, %v", file.Bytes(), err)
	}
}

func TestParametersStayData(t *testing.T) {
	n, _ := Read([]byte(clean))
	for range 2 {
		if err := n.Inject([]byte(`{"b": {"z": [null, true], "a": 9007199254740993}, "a": "\"\n😀%s"}`), "python"); err != nil {
			t.Fatal(err)
		}
	}
	if want := "# Parameters\n" + `b = {"z": [None, True], "a": 9007199254740993}` + "\n" + `a = "\"\n😀%s"`; len(n.Cells) != 2 || n.Cells[1].Source != want {
		t.Fatalf("got %+v", n.Cells)
	}
	for _, bad := range []string{`[1]`, `{"a": }`, `{"x; y": 1}`, `{"class": 1}`} {
		if n.Inject([]byte(bad), "python") == nil {
			t.Errorf("%s was taken", bad)
		}
	}
}
