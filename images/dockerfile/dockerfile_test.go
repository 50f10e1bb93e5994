package dockerfile

import (
	"archive/tar"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/moby/buildkit/frontend/dockerfile/shell"
	"golang.org/x/text/encoding/unicode"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

const sample = `# café
ARG BASE=a
FROM $BASE AS One
ENV A=1 B="two words"
RUN first \
    second
RUN cat <<END >file
text
END
RUN <<-END
	#!/bin/sh
	END
COPY --chown=user <<"NAME" a /b/
$kept
NAME
from one
run ["a", "b"]
`

func TestSavedFormsReadAlike(t *testing.T) {
	want := must(Parse([]byte(sample)))
	steps := want.Stages[0].Steps
	got := []any{want.Stages[0].Name, steps[0].Words, steps[1].Words, steps[2].Words, steps[3].Documents[0].Content, steps[4].Words, steps[4].Documents, steps[4].Line, want.Stages[1].Steps[0].IsExec}
	if !reflect.DeepEqual(got, []any{
		"one", []string{"A", "1", "B", `"two words"`}, []string{"first     second"}, []string{"cat <<END >file\ntext\nEND"}, "#!/bin/sh\n",
		[]string{"a", "/b/"}, []Document{{"NAME", "$kept\n", false}}, 13, true,
	}) {
		t.Errorf("read %#v", got)
	}
	for _, saved := range []string{
		"\ufeff" + sample, strings.ReplaceAll(sample, "\n", "\r\n"), strings.ReplaceAll(sample, "\n", "\r"), strings.Replace(sample, "é", "\xe9", 1),
		must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(sample)),
	} {
		if got, err := Parse([]byte(saved)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%.30q: %v", saved, err)
		}
	}
}

func TestRefusalsNameTheLine(t *testing.T) {
	for text, want := range map[string]string{
		"":                                       "line 1: file with no instructions",
		"ARG A":                                  "no FROM",
		"RUN a":                                  "line 1: RUN a: only ARG",
		"FROM a # why":                           "a comment needs a line of its own",
		"FROM a AS b\nFROM c AS B":               "line 2: FROM c AS B: an earlier stage",
		"FROM a\nRUN b\n  && c":                  "line 3: && c: there is no instruction",
		"FROM a\nRUN\u00a0b":                     "no-break space",
		"FROM a\nONBUILD RUN b":                  "line 2: ONBUILD RUN b: ONBUILD is not supported",
		"FROM a\nRUN --mount=type=secret,id=a b": "only mounts of the types",
		"FROM a\nRUN --network=host b":           "can't choose its network",
		"FROM a\nCOPY --parents a b":             "--parents is not supported",
		"FROM a\nCOPY a":                         "a source and a destination",
		"FROM a\nSHELL bash":                     "write it as in",
		"FROM a\nENV A":                          "line 2: ENV must have two arguments",
		"FROM a\nRUN <<END\nb":                   "line 2: unterminated heredoc",
		"FROM a\nENV A=caf\xe9":                  "line 2 is not UTF-8",
		strings.Repeat("FROM a\n", 33):           "over 32 stages",
	} {
		if _, err := Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", text, err, want)
		}
	}
}

func TestRandomTextIsReadOrRefused(t *testing.T) {
	pieces := append(strings.Fields(`FROM RUN COPY ADD ENV ARG USER SHELL AS a a=b <<E <<-"E" E [] ["a"] [ " ' \ $ --from=a --link --x # = é`), "\n", "\n", "\n", "\nFROM a\n", "\nRUN ", "\nENV ")
	random, read := rand.New(rand.NewPCG(1, 2)), 0
	for range 3000 {
		text := "FROM a\n" + pieces[random.IntN(8)]
		for range random.IntN(8) {
			text += " " + pieces[random.IntN(len(pieces))]
		}
		if got, _, err := shell.NewLex('\\').ProcessWord(Literal(text), shell.EnvsFromSlice(nil)); err != nil || got != text {
			t.Fatalf("the literal of %q is %q: %v", text, got, err)
		}
		file, err := Parse([]byte(text))
		if err != nil {
			continue
		}
		read++
		for _, stage := range file.Stages {
			for _, s := range append(stage.Steps, stage.From) {
				if len(s.Words) == 0 || (s.Kind == Env && len(s.Words)%2 != 0) || (s.Kind == Copy && len(s.Words)+len(s.Documents) < 2) {
					t.Fatalf("%q gave the step %+v", text, s)
				}
			}
		}
	}
	if read < 300 {
		t.Errorf("only %d texts were valid", read)
	}
}

func TestTheContextLeavesOutWhatIsIgnored(t *testing.T) {
	dir := t.TempDir()
	write := func(name, text string) {
		must(0, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		must(0, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	for name := range strings.FieldsSeq("a.txt deep/.env deep/b.txt logs/old logs/keep/new") {
		write(name, name)
	}
	must(0, os.Symlink(t.TempDir(), filepath.Join(dir, "out")))
	packed := func(dockerfile string) (names string) {
		content := must(OpenContext(dir, filepath.Join(dir, dockerfile))).Open()
		defer content.Close()
		for archive := tar.NewReader(content); ; {
			header, err := archive.Next()
			if err != nil {
				return names + err.Error()
			}
			names += header.Name + " "
		}
	}
	write(".dockerignore", "\ufeff# secrets\r\n**/.env \r\n/logs/\r\n!logs/keep\r\n*ignore")
	write("web.Dockerfile.dockerignore", "*\n!a.txt")
	for dockerfile, want := range map[string]string{"Dockerfile": "a.txt deep deep/b.txt logs/keep logs/keep/new out EOF", "web.Dockerfile": "a.txt EOF"} {
		if got := packed(dockerfile); got != want {
			t.Errorf("%s has %s, want %s", dockerfile, got, want)
		}
	}
	for _, pattern := range []string{"[a", "!", ".env\u200b"} {
		write(".dockerignore", "a\n"+pattern)
		if _, err := OpenContext(dir, filepath.Join(dir, "Dockerfile")); err == nil || !strings.Contains(err.Error(), "line 2") {
			t.Errorf("%q gave %v", pattern, err)
		}
	}
}
