package images

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/cellblock/cellblock/images/definition"
)

var libexec = must(filepath.Abs(cmp.Or(os.Getenv("CELLBLOCK_LIBEXEC"), "../libexec/cellblock")))

// defaultImage is the real one, from the user's cache if it is there.
func defaultImage(t *testing.T) (*Store, Image) {
	store := must(Open(t.TempDir()))
	image, err := store.EnsureDefault(t.Context(), BuildOptions{Libexec: libexec, Progress: t.Output()})
	if err != nil {
		t.Fatal(err)
	}
	return store, image
}

func TestDefaultImageDescribesItself(t *testing.T) {
	store, image := defaultImage(t)
	var metadata struct{ Debugger bool }
	if err := json.Unmarshal(image.Kernel.Metadata, &metadata); err != nil || !metadata.Debugger {
		t.Errorf("metadata = %s (%v)", image.Kernel.Metadata, err)
	}
	if command := image.Command(); !slices.Contains(command, launcherPath) || !slices.Contains(command, "{connection_file}") {
		t.Errorf("command = %q", command)
	}
	if logo := must(store.Resource(image, "logo-64x64.png")); !bytes.HasPrefix(logo, []byte("\x89PNG")) {
		t.Errorf("the logo starts %.8q", logo)
	}
	for _, name := range must(definition.Read(shippedFiles, "definitions/python3.toml")).Apt {
		if name, _, _ = strings.Cut(name, "/"); image.Lock["apt"][name] == "" {
			t.Errorf("the lock lacks %s", name)
		}
	}
}

func TestDefaultImageWorksInGVisor(t *testing.T) {
	_, image := defaultImage(t)
	spec := specs.Spec{
		Version: specs.Version,
		Root:    &specs.Root{Path: "root"},
		Process: &specs.Process{
			User: specs.User{UID: 1000, GID: 1000},
			Args: []string{"python", "-c", string(must(os.ReadFile("testdata/check_default.py")))},
			Cwd:  "/workspace",
		},
		Linux: &specs.Linux{},
		Annotations: map[string]string{
			"dev.gvisor.spec.rootfs.source":  image.RootFS,
			"dev.gvisor.spec.rootfs.type":    "erofs",
			"dev.gvisor.spec.rootfs.overlay": "memory",
		},
	}
	for name, value := range image.Env {
		spec.Process.Env = append(spec.Process.Env, name+"="+value)
	}
	if os.Geteuid() != 0 {
		spec.Linux.Namespaces = []specs.LinuxNamespace{{Type: specs.UserNamespace}}
		spec.Linux.UIDMappings = []specs.LinuxIDMapping{{ContainerID: 1000, HostID: uint32(os.Geteuid()), Size: 1}}
		spec.Linux.GIDMappings = []specs.LinuxIDMapping{{ContainerID: 1000, HostID: uint32(os.Getegid()), Size: 1}}
	}
	bundle := t.TempDir()
	if err := errors.Join(
		os.Mkdir(filepath.Join(bundle, "root"), 0o755),
		os.WriteFile(filepath.Join(bundle, "config.json"), must(json.Marshal(spec)), 0o644),
	); err != nil {
		t.Fatal(err)
	}

	output, err := exec.CommandContext(t.Context(), filepath.Join(libexec, "runsc"), "--root", filepath.Join(bundle, "state"),
		"--network=none", "--gofer-network-namespace=new", "--ignore-cgroups", "--overlay2=root:memory",
		"run", "--bundle", bundle, "image-test").CombinedOutput()
	if err != nil || !bytes.Contains(output, []byte("answer 42")) {
		t.Fatalf("%v\n%s", err, output)
	}
}
