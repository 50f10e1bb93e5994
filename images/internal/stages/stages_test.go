package stages

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/images/dockerfile"
	"github.com/cellblock/cellblock/images/internal/stepcache"
	"github.com/cellblock/cellblock/images/rootfs"
	"github.com/cellblock/cellblock/sandbox"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// archiveOf takes names and contents in turn. Its files are uid 7's.
func archiveOf(pairs ...string) string {
	var content bytes.Buffer
	archive := tar.NewWriter(&content)
	for pair := range slices.Chunk(pairs, 2) {
		must(0, archive.WriteHeader(&tar.Header{Name: pair[0], Mode: 0o640, Uid: 7, Size: int64(len(pair[1]))}))
		must(io.WriteString(archive, pair[1]))
	}
	must(0, archive.Close())
	return content.String()
}

// A rig builds with a sandbox whose every step makes the file /ran.
type rig struct {
	t       *testing.T
	cache   stepcache.Cache
	context []string
	args    map[string]string
	ran     []sandbox.StepProcess
}

func newRig(t *testing.T, context ...string) *rig {
	return &rig{t: t, cache: stepcache.Cache{Dir: t.TempDir(), Owner: "a"}, context: context}
}

type fakeSandbox struct {
	*rig
	made []string
}

func (f *fakeSandbox) Close() {}

func (f *fakeSandbox) Run(_ context.Context, p sandbox.StepProcess, _ io.Writer) error {
	f.ran, f.made = append(f.ran, p), append(f.made, "ran", p.Argv[len(p.Argv)-1], "proc/mounted", "")
	return nil
}

func (f *fakeSandbox) WriteChanges(_ context.Context, to io.Writer) error {
	_, err := io.WriteString(to, archiveOf(f.made...))
	return err
}

func (r *rig) build(text string) (*Stage, error) {
	r.ran = nil
	b := &Build{
		File: must(dockerfile.Parse([]byte(text))), Args: r.args, MayRoot: true, Cache: r.cache, Budget: rootfs.NewBudget(0), Scratch: r.t.TempDir(), Say: func(string) {},
		OpenContext: func(context.Context, string) (io.ReadCloser, error) {
			return io.NopCloser(strings.NewReader(archiveOf(r.context...))), nil
		},
		FindBase: func(_ context.Context, name string) (*Base, error) { return nil, errors.New("no image " + name) },
		Lend:     func(*rootfs.Tree) ([]string, error) { return nil, nil },
		Start: func(context.Context, string) (Sandbox, error) {
			return &fakeSandbox{r, []string{"etc/authority", "the gateway's"}}, nil
		},
	}
	r.t.Cleanup(b.Close)
	return b.Run(r.t.Context())
}

func filesOf(s *Stage) string {
	var files []string
	must(0, fs.WalkDir(s.Tree, ".", func(name string, entry fs.DirEntry, err error) error {
		if !entry.IsDir() {
			a := must(entry.Info()).Sys().(rootfs.Attributes)
			files = append(files, fmt.Sprintf("%s=%.12s,%d,%o", name, strings.TrimSpace(string(must(fs.ReadFile(s.Tree, name)))), a.UID, a.Mode))
		}
		return err
	}))
	return strings.Join(files, " ")
}

func TestStepsMakeWhatDockersWould(t *testing.T) {
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	must(io.WriteString(zipper, archiveOf("in/.wh.x", "x")))
	must(0, zipper.Close())
	r := newRig(t, "a.txt", "a", "b.txt", "b", "src/lib/c", "c", "pack.tgz", zipped.String(), "[id].js", "js")
	for steps, want := range map[string]string{
		"COPY a.txt /new/name":                                        "new/name=a,0,640",
		"COPY a.txt /new/":                                            "new/a.txt=a,0,640",
		"WORKDIR /w\nWORKDIR x\nCOPY *.txt none* .":                   "w/x/a.txt=a,0,640 w/x/b.txt=b,0,640",
		"COPY src /to\nCOPY a.txt /to":                                "to/a.txt=a,0,640 to/lib/c=c,0,640",
		"COPY --chown=5:6 --chmod=755 /src/*/c [id].js /":             "[id].js=js,5,755 c=c,5,755",
		"ADD pack.tgz a.txt /to/":                                     "to/a.txt=a,0,640 to/in/.wh.x=x,7,640",
		"ENV A=1\nENV A=2 B=$A\nCOPY <<E /f\n'$A' $B\nE":              "f='2' 1,0,644",
		"ARG A=1\nARG G\nENV A=2\nCOPY a.txt /$A$G${NONE:-x}":         "2globalx=a,0,640",
		"COPY a.txt /x$G":                                             "x=a,0,640",
		"RUN made":                                                    "ran=made,7,640",
		"RUN made\nFROM scratch\nCOPY --from=0 /ran /a":               "a=made,7,640",
		"COPY a.txt /\nFROM one\nCOPY b.txt /a.txt\nFROM one":         "a.txt=a,0,640",
		"COPY missing /\nFROM absent\nFROM scratch\nLABEL unused=yes": "",

		"COPY *.txt /name":                             "line 3: COPY *.txt /name: with several sources",
		"COPY missing /":                               `line 3: COPY missing /: "missing" is not in the context`,
		"COPY a.txt /x\nCOPY src /x":                   "line 4: COPY src /x: /x can't be replaced",
		"COPY --from=one a /":                          "line 3: COPY --from=one a /: the stage one doesn't come before",
		"COPY a.txt /proc/":                            "line 3: COPY a.txt /proc/: a sandbox has its own",
		"USER nobody\nRUN a":                           `line 4: RUN a: the image has no user "nobody"`,
		"FROM --platform=windows/386 one":              "line 3: FROM --platform=windows/386 one: this machine builds only for",
		"ENV A=a" + strings.Repeat("\nENV A=$A$A", 40): "line 21: ENV A=$A$A: the variables are over the limit",
	} {
		s, err := r.build("ARG G=global\nFROM scratch AS one\n" + steps)
		if err != nil && (!strings.HasPrefix(want, "line") || !strings.HasPrefix(err.Error(), want)) {
			t.Errorf("%s\ngave %v, want %s", steps, err, want)
		} else if err == nil && filesOf(s) != want {
			t.Errorf("%s\ngave %s, want %s", steps, filesOf(s), want)
		}
	}
}

func TestOnlyWhatFollowsAChangeRunsAgain(t *testing.T) {
	r := newRig(t, "a", "1", "unused", "1")
	text := "FROM scratch\nRUN one\nCOPY a /\nRUN two\nARG V\nRUN three\nENV LAST=1"
	expect := func(after, want string) {
		t.Helper()
		must(r.build(text))
		var ran []string
		for _, p := range r.ran {
			ran = append(ran, p.Argv[2])
		}
		if got := strings.Join(ran, " "); got != want {
			t.Errorf("after %s it ran %q, want %q", after, got, want)
		}
	}
	expect("nothing", "one two three")
	r.context[3], text = "2", text+"2"
	expect("a change that no RUN sees", "")
	r.args = map[string]string{"V": "1"}
	expect("an argument", "three")
	r.context[1] = "2"
	expect("a copied file", "two three")
	text = strings.Replace(text, "three", "four", 1)
	expect("the last step", "four")
	r.cache.Owner = "b"
	expect("another owner", "one two four")
	r.cache.MaxBytes = 2 << 20
	r.cache.Trim()
	expect("the first step was trimmed", "one two four")
	r.cache.Owner, r.cache.MaxBytes = "a", 0
	expect("another owner's trimming", "")
}
