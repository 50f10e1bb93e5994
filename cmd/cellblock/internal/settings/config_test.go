package settings

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"golang.org/x/text/encoding/unicode"

	"github.com/cellblock/cellblock/kernels"
)

const sampleConfig = `# A comment.
listen = "127.0.0.1:1"
token = "from-file"
base_url = "/from-file"
allow = ["file.example"]
hibernate_after = "1h 30m"

[profiles.default]
memory = "1.5 gb"
history_size = 0

[profiles.class]
extends = "strict"
execution_time = 90
undo_steps = 5
allow = ["pypi"]
`

func loadSettings(t testing.TB, config string, args ...string) (*Settings, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "cellblock.toml")
	if err := os.WriteFile(path, []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	s, flags := new(Settings), pflag.NewFlagSet("", pflag.ContinueOnError)
	s.Bind(flags)
	if err := flags.Parse(append(args, "--config", path)); err != nil {
		return nil, err
	}
	if err := s.Load(flags); err != nil {
		return nil, err
	}
	return s, s.Check()
}

func TestFlagsBeatVariablesWhichBeatTheFile(t *testing.T) {
	t.Setenv("CELLBLOCK_LISTEN", "127.0.0.1:2")
	t.Setenv("CELLBLOCK_TOKEN", "from-variable\r")
	s, err := loadSettings(t, sampleConfig, "--listen", "127.0.0.1:3", "--allow", "db.example:5432,6000-6010,pypi", "--disk", "2g")
	if err != nil {
		t.Fatal(err)
	}
	profiles, _ := s.AllProfiles()
	if got := []string{s.Listen, s.Token, s.BaseURL, s.HibernateAfter.String()}; !slices.Equal(got, []string{"127.0.0.1:3", "from-variable", "/from-file", "1h30m"}) {
		t.Errorf("settings %q", got)
	}
	want := kernels.ShippedProfiles()
	roomy, class := want["default"], want["strict"]
	roomy.MemoryBytes, roomy.DiskBytes, roomy.HistoryBytes, roomy.Allow = 1536<<20, 2<<30, 0, []string{"db.example:5432,6000-6010", "pypi"}
	class.ExecutionSeconds, class.Allow, class.UndoSteps = 90, []string{"pypi"}, 5
	if want["default"], want["class"] = roomy, class; !reflect.DeepEqual(profiles, want) {
		t.Errorf("profiles\n%+v\nwant\n%+v", profiles, want)
	}
}

func TestFilesAsWindowsSavesThemReadTheSame(t *testing.T) {
	clean, err := loadSettings(t, sampleConfig)
	if err != nil {
		t.Fatal(err)
	}
	crlf := strings.ReplaceAll(sampleConfig, "\n", "\r\n")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	for name, text := range map[string]string{"BOM and CRLF": "\uFEFF" + crlf, "UTF-16": utf16, "Latin-1 in a comment": "# caf\xe9\n" + sampleConfig,
		"odd case": "on_stop = 'Hibernate'\n" + strings.Replace(sampleConfig, "memory", "Memory", 1)} {
		got, err := loadSettings(t, text)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if got.Config, got.fileText = clean.Config, clean.fileText; !reflect.DeepEqual(got, clean) {
			t.Errorf("%s gave %+v", name, got)
		}
	}
}

func TestBadSettingsNameTheirCause(t *testing.T) {
	for config, says := range map[string]string{
		"\nlsiten = 'a'":                          `:2: unknown key "lsiten"; did you mean "listen"?`,
		"data-dir = 'a'":                          `did you mean "data_dir"?`,
		"[profiles.a]\n\nmemory_bytes = 1":        `:3: unknown key "profiles.a.memory_bytes"; did you mean "memory"?`,
		"[[profiles.a.credentials]]\nhots = 'a'":  `did you mean "host"?`,
		"[profile.a]\ncpus = 1":                   `:1:`,
		"\n\nmemory = 'lots'":                     `:3: "lots" is not a size`,
		"retention = '-1d'":                       "not a length of time",
		"\ntoken = 'caf\xe9'":                     ":2: it has bytes that are not UTF-8",
		"listen = ":                               ":1:",
		"listen = '8888'":                         "HOST:PORT",
		"listen = '0.0.0.0:1'\nno_token = true":   "loopback",
		"profile = 'lax'":                         "there is default, strict",
		"[profiles.a]\nextends = 'b'":             "default or strict",
		"[profiles.a]\nundo_steps = 101":          "undo_steps must be from 0 to 100",
		"[profiles.a]\nmemory = 0":                "without a limit",
		"[profiles.a]\nmemory = 512":              "memory must be at least 256 MiB",
		"[profiles.a]\ncpus = nan":                "cpus must be at least",
		"[profiles.a]\nconnections = 512":         "connections must be from 1 to 256",
		"[profiles.a]\nconnections = 0":           "connections must be from 1 to 256",
		"[profiles.a]\nconnection_rate = 0":       "connection_rate must be above 0",
		"[profiles.a]\nconnection_rate = 2e6":     "at most a million",
		"[profiles.a]\nallow = ['bad host']":      "bad host",
		"[profiles.a]\ndata_sets = ['census']":    "not under [data_sets]",
		"[data_sets]\ncensus = '/no/such/folder'": "is not a folder",
		"[profiles.a]\nplatform = 'xen'":          "systrap or kvm",
	} {
		if _, err := loadSettings(t, config); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%q gave %v, want %s", config, err, says)
		}
	}
}

func TestAnErrorNamesTheKeyAndTheKindOfValue(t *testing.T) {
	for config, says := range map[string]string{
		"\nlisten = 8890":        `:2: "listen" must be a string, not the number 8890`,
		"allow = 'pypi'":         `"allow" must be a list of strings, not a string`,
		"allow = ['a', 1]":       `each item of "allow" must be a string`,
		"no_token = 'yes'":       `"no_token" must be true or false`,
		"pool_size = 1.5":        `"pool_size" must be a whole number`,
		"memory = true":          `"memory" must be a size, such as "512MiB", not true`,
		"retention = 2026-01-01": `"retention" must be a length of time`,
		"[listen]\nport = 1":     `:1: "listen" must be a string, not a table`,
		"listen.port = 1":        `"listen" must be a string, not a table`,
		"[[profiles]]":           `"profiles" must be a table, not a list`,
		"[profiles.b]\ncpus = '2'\n[profiles.a]\ncpus = []": `:2: "profiles.b.cpus" must be a number`,
		"profiles = {a = {disk = 'big'}}":                   `for the key "profiles.a.disk"`,
		"[profiles.a]\ncredentials = 'x'":                   `"profiles.a.credentials" must be a list of tables`,
		"[[profiles.a.credentials]]\nhost = 1":              `:2: "profiles.a.credentials.host" must be a string`,
		"[tenants.a]\nsessions = '3'":                       `"tenants.a.sessions" must be a whole number`,
		"[data_sets]\na = ['/x']":                           `"data_sets.a" must be a string, not a list`,
		"\nlisten\u00a0= 'a:1'":                             `:2: '\u00a0' can't stand here (line 2 has a no-break space, U+00A0; use a plain space)`,
		"memory = '4\u202fGiB'":                             "a narrow no-break space",
		"listen = “a:1”":                                    "a left double quotation mark, U+201C; use a straight quote",
		"pool_size = \u22121":                               "a minus sign",
		"# a\u00a0b\nprofile = 'strict\u200b'":              "line 2 has a zero width space",
		"\nprofile = 'stri\u0441t'":                         "line 2 has a cyrillic small letter",
	} {
		if _, err := loadSettings(t, config); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%q gave %v, want %s", config, err, says)
		}
	}
	if _, err := loadSettings(t, "token = 'a\u00a0b'\nlisten = 1"); err == nil || strings.Contains(err.Error(), "space") {
		t.Errorf("another line's character is blamed: %v", err)
	}
	t.Setenv("CELLBLOCK_MAX_SESSIONS", "10\u00a0000")
	if _, err := loadSettings(t, ""); err == nil || !strings.Contains(err.Error(), "it has a no-break space") {
		t.Errorf("the variable gave %v", err)
	}
}

func TestNoErrorOfAnyKeySpeaksOfGo(t *testing.T) {
	goWords := regexp.MustCompile(`struct|decode|store |int64|float64|\b(settings|policy|kernels|egress)\.[a-zA-Z]`)
	for table, fields := range map[string]reflect.Type{"": reflect.TypeFor[Settings](), "[profiles.a]\n": reflect.TypeFor[profileTable](), "[tenants.a]\n": reflect.TypeFor[tenantTable]()} {
		for _, field := range reflect.VisibleFields(fields) {
			key, _, _ := strings.Cut(field.Tag.Get("toml"), ",")
			for _, value := range []string{"= 'x'", "= 1", "= -1.5", "= true", "= 10:00:00", "= [1]", "= [[]]", "= [{}]", "= {}", ".x = 1"} {
				if err := new(Settings).decode("file", []byte(table+key+value)); len(key) > 1 && err != nil {
					if goWords.MatchString(err.Error()) || !strings.Contains(err.Error(), strings.TrimSuffix(key, "s")) {
						t.Errorf("%q gave %v", table+key+value, err)
					}
				}
			}
		}
	}
}

// FuzzConfig holds that a file is refused, or gives profiles that a kernel can run with.
func FuzzConfig(f *testing.F) {
	f.Add([]byte(sampleConfig))
	f.Add([]byte("[profiles]\na = {cpus = 1e3, private = ['10.0.0.0/8']}\n[[profiles.b.credentials]]\nhost = 'a'"))
	f.Fuzz(func(t *testing.T, text []byte) {
		s := new(Settings)
		s.Bind(pflag.NewFlagSet("", pflag.ContinueOnError))
		if s.decode("config", text) != nil {
			return
		}
		for name, table := range s.Profiles {
			table.Credentials = nil // checking them would read the files that they name
			s.Profiles[name] = table
		}
		profiles, _ := s.AllProfiles()
		for name, profile := range profiles {
			if !(profile.CPUs > 0) || profile.MemoryBytes < 256<<20 || profile.ExecutionSeconds.Duration() < 0 {
				t.Fatalf("the profile %q is %+v", name, profile)
			}
		}
	})
}
