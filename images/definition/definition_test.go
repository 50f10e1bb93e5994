package definition

import (
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"testing/fstest"

	"golang.org/x/text/encoding/unicode"
)

var samples = map[string]string{
	"own.toml": `name = "Study"
base = "oci:../bases/stack:1"
apt = ["git=1:2.47.3-0"]
conda = ["numpy >=2"]
pip = ["-r requirements.txt"]
npm = ["@scope/tool@1"]
setup = """
echo één
echo two"""
env = { A = "1" }
template = false
`,
	"own.yaml": `name: Study
base: oci:../bases/stack:1
apt: ["git=1:2.47.3-0"]
conda: [numpy >=2]
pip: [-r requirements.txt]
npm: ["@scope/tool@1"]
setup: |
  echo één
  echo two
env: {A: 1}
template: false
`,
	"environment.yml": `name: My Study
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.13
  - pip
  - pip:
      - requests==2.32.3
      - -r more/extra.txt
variables: {A: 1}
prefix: C:\Users\me\envs\study
`,
	"requirements.txt": `pandas[excel]>=2,<3 ; python_version >= "3.10"
six==1.17.0 \
    --hash=sha256:abc
tool @ https://example.invalid/tool.zip#sha256=def
-r more/extra.txt
--constraint=pins.txt
`,
	"more/extra.txt":          "-f .\n../mine-1-py3-none-any.whl[fast]\n-e ../src\n",
	"pins.txt":                "numpy==2.1\n",
	"mine-1-py3-none-any.whl": "wheel",
	"src/pyproject.toml":      "project",
	"loop.txt":                "-r loop.txt\n",
}

func project(changes ...string) fstest.MapFS {
	files := fstest.MapFS{}
	for name, text := range samples {
		files["home/project/"+name] = &fstest.MapFile{Data: []byte(text)}
	}
	for i := 0; i < len(changes); i += 2 {
		files["home/project/"+changes[i]] = &fstest.MapFile{Data: []byte(changes[i+1])}
	}
	return files
}

func read(t *testing.T, name string, changes ...string) (Definition, string) {
	t.Helper()
	d, err := Read(project(changes...), "home/project/"+name)
	if err != nil {
		t.Fatal(err)
	}
	key, err := d.Key()
	if err != nil {
		t.Fatal(err)
	}
	return d, key
}

func equal(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %#v\nwant %#v", got, want)
	}
}

func TestEachFormatIsUnderstood(t *testing.T) {
	const lent = BuildDir + "/files/"
	pip, _ := read(t, "requirements.txt")
	equal(t, pip.Pip, []string{
		`pandas[excel]>=2,<3 ; python_version >= "3.10"`, "six==1.17.0 --hash=sha256:abc", "tool @ https://example.invalid/tool.zip#sha256=def",
		"--find-links " + lent + "0/folder", lent + "1/mine-1-py3-none-any.whl[fast]", lent + "2/folder",
	})
	equal(t, []any{pip.Name, pip.Base, pip.Constraints, pip.Files[2].From}, []any{"project", "python3", []string{"numpy==2.1"}, "home/project/src"})

	conda, _ := read(t, "environment.yml")
	equal(t, []any{conda.Name, conda.Base, conda.Conda, conda.Channels, conda.Pip[0], len(conda.Pip), conda.Env},
		[]any{"my-study", Debian, []string{"python=3.13", "pip"}, []string{"conda-forge"}, "requests==2.32.3", 4, map[string]string{"A": "1"}})

	own, tomlKey := read(t, "own.toml")
	_, yamlKey := read(t, "own.yaml")
	equal(t, []any{own.Name, own.Base, own.Setup, *own.Template, own.Pip, yamlKey},
		[]any{"study", "oci:/home/bases/stack:1", []string{"echo één\necho two"}, false, pip.Pip, tomlKey})
}

func TestWaysOfSavingGiveTheSameKey(t *testing.T) {
	utf16 := func(order unicode.Endianness) func(string) string {
		return func(text string) string {
			encoded, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(text, "\n", "\r\n"))
			return encoded
		}
	}
	for _, name := range []string{"own.toml", "own.yaml", "environment.yml", "requirements.txt"} {
		_, clean := read(t, name)
		for way, save := range map[string]func(string) string{
			"BOM":                 func(text string) string { return "\uFEFF" + text },
			"CRLF":                func(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") },
			"CR":                  func(text string) string { return strings.ReplaceAll(text, "\n", "\r") },
			"Latin-1 in comments": func(text string) string { return "# caf\xe9\n" + strings.Replace(text, "\n", " # \x93b\x94 '\n", 1) },
			"comments":            func(text string) string { return "# a\n\n" + strings.Replace(text, "\n", "  # b\n", 1) + "\n# c" },
			"no last end":         strings.TrimSpace,
			"PowerShell":          utf16(unicode.LittleEndian),
			"UTF-16BE":            utf16(unicode.BigEndian),
		} {
			if _, key := read(t, name, name, save(samples[name]), "pins.txt", save(samples["pins.txt"])); key != clean {
				t.Errorf("%s with %s has another key", name, way)
			}
		}
		if _, key := read(t, name, "src/pyproject.toml", "edited"); key == clean {
			t.Errorf("%s keeps its key when a local package changes", name)
		}
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for _, c := range [][3]string{
		{"a.toml", "base = 'r'\n\npips = []", `a.toml: line 3: unknown key "pips"`},
		{"a.toml", "# \xe9\nsetup = 'echo \xe9'", "a.toml: line 2: it has bytes that are not UTF-8"},
		{"a.toml", "# \xe9\n\nbase = \x93r\x94", "line 3: it has bytes that are not UTF-8"},
		{"a.toml", "# \xe9\nsetup = '''\necho '#\xe9'\n# \xe9'''", "line 3: it has bytes that are not UTF-8"},
		{"a.yaml", "# \xe9\nenv: {A: 'a # \xe9'}", "line 2: it has bytes that are not UTF-8"},
		{"a.yaml", "# \xe9\nsetup: |\n  true\n  # \xe9", "line 4: it has bytes that are not UTF-8"},
		{"a.yml", "\uFEFFdependencies: [pip]\r\nname: caf\xe9", "line 2: it has bytes that are not UTF-8"},
		{"a.txt", "six # \xe9\na @ https://a.invalid/a.zip#\xe9", "a.txt: line 2: it has bytes that are not UTF-8"},
		{"a.toml", "[kernelspec]\narg = []", `line 2: unknown key "kernelspec.arg"`},
		{"a.toml", "\napt = 'git'", `line 2: "apt" must be a list of strings, not a string`},
		{"a.toml", "apt = ['git; ls']", `"git; ls" is not a valid apt package`},
		{"a.toml", "conda = ['--offline']", `"--offline" is not a valid conda package`},
		{"a.toml", "files = {'/a' = 'absent'}", "/home/project/absent"},
		{"a.yaml", "base: r\npips: []", `line 2: unknown key "pips"`},
		{"a.yaml", "template: maybe", `line 1: "template" must be true or false, not "maybe"`},
		{"a.toml", "env = {A = 1}", `"env.A" must be a string, not the number 1`},
		{"a.toml", "[[kernelspec]]", `"kernelspec" must be a table, not a list`},
		{"a.yaml", "kernelspec:\n  argv: run", `line 2: "kernelspec.argv" must be a list of strings`},
		{"a.yaml", "pip:\n- a\n- b: c", `line 3: each item of "pip" must be a string, not a table`},
		{"a.yaml", "- git", "the file must be a table, not a list"},
		{"a.yaml", "Base: r", `unknown key "Base"; did you mean "base"?`},
		{"a.yaml", "base: r\nbase: r", "already defined"},
		{"a.yml", "dependencies: numpy", `"dependencies" must be a list, not "numpy"`},
		{"a.yaml", "env:\n\u00a0\u00a0A: b", "line 2 has a no-break space"},
		{"a.yaml", "base: r\napt:\u2003[git]\nnpm: []", "line 2 has an em space"},
		{"a.yaml", "apt\uff1a [git]", "a fullwidth colon, U+FF1A; use :"},
		{"a.yml", "dependencies: [numpy≥2]", "use >="},
		{"a.txt", "scikit\u2013learn", "an en dash"},
		{"a.txt", "pandas\u200b", "a zero width space"},
		{"a.yaml", "setup:\n- echo a: b", "command 1 is not text"},
		{"a.yaml", "base: r\n---\nbase: bash", "more than one"},
		{"a.toml", "\n", "empty"},
		{"a.toml", "base =\u00a0'r'", "line 1 has a no-break space"},
		{"a.yaml", "```yaml\nbase: r\n```", "line 1 is a Markdown fence"},
		{"a.yml", "dependencies: [a]\nchanels: [b]", `line 2: unknown key "chanels"`},
		{"a.yml", "dependencies:\n- a\n- npm: [b]", "line 3"},
		{"a.txt", "a\n-r loop.txt", "line 2: loop.txt: line 1: loop.txt includes itself"},
		{"a.txt", "a\n\n./absent.whl", "line 3: /home/project/absent.whl"},
		{"a.txt", "# nothing", "no package"},
		{"a.txt", "a\x00", "not text"},
		{"a.json", "{}", ".toml"},
	} {
		if _, err := Read(project(c[0], c[1]), "home/project/"+c[0]); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%q: got %v, want %s", c[1], err, c[2])
		}
	}
}

func TestDamagedFilesAreRefusedOrHaveAKey(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	const alphabet = "\n\\#-[]{}:=@;./ \"'&*er"
	for _, name := range []string{"own.toml", "own.yaml", "environment.yml", "requirements.txt"} {
		for range 300 {
			text := []byte(samples[name])
			for range 1 + random.IntN(4) {
				text[random.IntN(len(text))] = alphabet[random.IntN(len(alphabet))]
			}
			d, err := Read(project(name, string(text)), "home/project/"+name)
			if err != nil {
				continue
			}
			if _, err := d.Key(); err != nil {
				t.Fatalf("%q: %v", text, err)
			}
		}
	}
}
