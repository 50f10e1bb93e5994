package images_test

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/cellblock/cellblock/images/rootfs"
)

const kernelPackages = `IPython asttokens colorama comm dateutil decorator decorator.py executing ipython_pygments_lexers.py ipykernel ipykernel_launcher.py
jupyter_client jupyter_core nest_asyncio.py packaging pexpect pip platformdirs prompt_toolkit psutil ptyprocess
pure_eval pygments stack_data tornado traitlets typing_extensions.py wcwidth zmq`

type layerWriter struct {
	content bytes.Buffer
	archive *tar.Writer
}

func newLayer() *layerWriter {
	l := &layerWriter{}
	l.archive = tar.NewWriter(&l.content)
	return l
}

func (l *layerWriter) add(header tar.Header, content string) {
	header.Size, header.Mode = int64(len(content)), header.Mode|0o644
	must(0, l.archive.WriteHeader(&header))
	must(io.WriteString(l.archive, content))
}

func (l *layerWriter) done() v1.Layer {
	must(0, l.archive.Close())
	return static.NewLayer(l.content.Bytes(), types.DockerUncompressedLayer)
}

// pythonLayer has just enough of the default image to run a shell, ipykernel and pip.
func pythonLayer(t *testing.T) v1.Layer {
	tree := must(rootfs.New(t.TempDir()))
	defer tree.Close()
	must(0, tree.LoadEROFS(os.Getenv("CELLBLOCK_TEST_ROOTFS")))
	l, seen := newLayer(), map[string]bool{}
	var take func(name string)
	take = func(name string) {
		info, err := fs.Stat(tree, name)
		if err != nil || seen[name] || strings.HasPrefix(path.Base(name), "config-") || path.Base(name) == "tests" {
			return
		}
		if seen[name] = true; info.IsDir() {
			for _, entry := range must(fs.ReadDir(tree, name)) {
				take(name + "/" + entry.Name())
			}
			return
		}
		content := must(fs.ReadFile(tree, name))
		l.add(tar.Header{Name: name, Mode: int64(info.Mode()), ModTime: info.ModTime()}, string(content))
		program, err := elf.NewFile(bytes.NewReader(content))
		if err != nil {
			return
		}
		for _, segment := range program.Progs {
			if segment.Type == elf.PT_INTERP {
				take(strings.Trim(string(must(io.ReadAll(segment.Open()))), "/\x00"))
			}
		}
		libraries, _ := program.ImportedLibraries()
		for _, library := range libraries {
			take(must(fs.Glob(tree, "usr/lib/*-linux-gnu"))[0] + "/" + library)
		}
	}
	for _, name := range append(must(fs.Glob(tree, "usr/lib/python3.*")), "bin/sh", "bin/rm", "bin/sleep", "usr/bin/python3", "etc/ssl/certs/ca-certificates.crt") {
		take(name)
	}
	for name := range strings.FieldsSeq(kernelPackages) {
		take("usr/lib/python3/dist-packages/" + name)
	}
	return l.done()
}

// stackImage is laid out like one of the Jupyter Docker Stacks.
func stackImage(t *testing.T) v1.Image {
	const spec = "opt/conda/share/jupyter/kernels/python3/"
	lower := newLayer()
	lower.add(tar.Header{Name: "etc/passwd"}, "root:x:0:0::/root:/bin/sh\njovyan:x:1000:100::/home/jovyan:/bin/sh\n")
	lower.add(tar.Header{Name: spec + "kernel.json"}, `{"argv": ["python", "-m", "ipykernel_launcher", "-f", "{connection_file}"],
		"display_name": "Stack", "language": "python"}`)
	lower.add(tar.Header{Name: spec + "logo-64x64.png"}, "logo")
	lower.add(tar.Header{Name: "opt/conda/bin/python", Typeflag: tar.TypeSymlink, Linkname: "/usr/bin/python3"}, "")
	for _, name := range []string{"srv/gone", "srv/opaque/old", "srv/doomed", "srv/replaced/old"} {
		lower.add(tar.Header{Name: name}, "lower")
	}
	upper := newLayer()
	upper.add(tar.Header{Name: "srv/.wh.gone"}, "")
	upper.add(tar.Header{Name: "srv/opaque/new", Uid: 1000, Gid: 100, Mode: 0o4755}, "upper")
	upper.add(tar.Header{Name: "srv/opaque/.wh..wh..opq"}, "")
	upper.add(tar.Header{Name: "srv/twin", Typeflag: tar.TypeLink, Linkname: "srv/opaque/new"}, "")
	upper.add(tar.Header{Name: "srv/device", Typeflag: tar.TypeChar, Devmajor: 1, Devminor: 3}, "")
	layered := must(mutate.AppendLayers(empty.Image, pythonLayer(t), lower.done(), upper.done()))
	return must(mutate.Config(layered, v1.Config{Env: []string{"PATH=/opt/conda/bin:/usr/bin:/bin", "HOME=/home/jovyan", "NB_USER=jovyan"}}))
}
