package files

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"io"
	"testing"
)

func tarOf(t *testing.T, headers ...tar.Header) []byte {
	var out bytes.Buffer
	archive := tar.NewWriter(&out)
	for _, header := range append([]tar.Header{{Name: "first"}}, headers...) {
		must(t, archive.WriteHeader(&header))
	}
	must(t, archive.Close())
	return out.Bytes()
}

func windowsZipOf(t *testing.T, names ...string) []byte {
	var out bytes.Buffer
	archive := zip.NewWriter(&out)
	for _, name := range names {
		content, err := archive.Create(name)
		must(t, err)
		_, err = io.WriteString(content, name)
		must(t, err)
	}
	must(t, archive.Close())
	return out.Bytes()
}

func TestArchives(t *testing.T) {
	b := newBox(t, nil)
	b.shell(`mkdir -p src/deep/empty src/sealed && cd src && seq 50000 > deep/numbers && echo hi > run && chmod 750 run
		echo a > 'back\slash'; echo b > $'bad\xff'; echo c > sealed/in; ln run twin; ln -s /etc/passwd out; ln -s gone dangling; mkfifo fifo
		find . -exec touch -h -d '2020-02-02 02:02:02' {} +; chmod 555 sealed`)
	survey := func(dir string) string {
		return b.shell("cd " + dir + ` && find . -mindepth 1 ! -type p -printf '%p %y %m %Ts %l\n' | sort; find . -type f -exec md5sum {} + | sort`)
	}
	want := survey("src")
	for _, format := range []string{"tar", "tar.gz", "zip"} {
		archive := b.call("GET", "files/archive?path=src&format="+format, nil).Expect(200).Body
		b.call("PUT", "files/archive?path=cut", archive[:len(archive)/2]).Expect(400, "not a whole")
		b.call("PUT", "files/archive?path="+format, archive).Expect(200, `"entries":11`)
		equal(t, survey(format), want)
	}
	equal(t, b.shell("stat -c %h tar/twin; ls -A cut"), "2")

	b.call("PUT", "files/archive?path=src", windowsZipOf(t, `deep\new.txt`, `other\`, "run")).Expect(200)
	equal(t, b.shell("ls src/deep; cat src/run; test -d src/other"), "empty\nnew.txt\nnumbers\nrun")

	b.shell("mkdir target outside; ln -s ../outside target/planted")
	for _, bad := range []struct {
		archive []byte
		status  int
	}{
		{tarOf(t, tar.Header{Name: "../outside/x"}), 400},
		{tarOf(t, tar.Header{Name: "/workspace/outside/x"}), 400},
		{tarOf(t, tar.Header{Name: "l", Typeflag: tar.TypeSymlink, Linkname: "/workspace/outside"}, tar.Header{Name: "l/x"}), 400},
		{tarOf(t, tar.Header{Name: "h", Typeflag: tar.TypeLink, Linkname: "../../../src/run"}), 400},
		{tarOf(t, tar.Header{Name: "planted/x"}), 409},
		{windowsZipOf(t, `..\outside\x`), 400},
		{[]byte("a,b\n1,2\n"), 400},
		{[]byte{}, 400},
	} {
		b.call("PUT", "files/archive?path=target", bad.archive).Expect(bad.status)
	}
	equal(t, b.shell("find target outside -mindepth 1"), "target/planted")
	equal(t, b.staged(), "0")
	b.call("GET", "files/archive?format=rar", nil).Expect(400, "zip")
	b.call("GET", "files/archive?path=missing", nil).Expect(404)
}
