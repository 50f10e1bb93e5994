package files

import (
	"mime"
	"testing"
)

func TestFilesAndFolders(t *testing.T) {
	b := newBox(t, object{"cwd": "/workspace/project"})
	b.call("PUT", file("a/b/data.csv"), "0123456789").Expect(200, `"path":"/workspace/project/a/b/data.csv"`, `"size":10`, `"mode":"0644"`)
	equal(t, b.shell("stat -c %u a a/b/data.csv; cat a/b/data.csv"), "1000\n1000\n0123456789")
	whole := b.call("GET", file("/workspace/project/a/b/data.csv"), nil).Expect(200)
	equal(t, whole.Text()+" "+whole.Header.Get("Content-Length"), "0123456789 10")
	equal(t, b.call("GET", file("a/b/data.csv"), nil, "Range", "bytes=3-5").Expect(206).Text(), "345")
	equal(t, b.call("GET", file("a/b/data.csv"), nil, "Range", "bytes=-2").Expect(206).Text(), "89")
	b.call("GET", file("a/b/data.csv"), nil, "Range", "bytes=20-").Expect(416)

	b.call("PUT", file("~/run.sh")+"&mode=755", "echo old").Expect(200, `"/home/user/run.sh"`)
	b.call("PUT", file("~/run.sh"), "").Expect(200, `"mode":"0755"`)
	equal(t, b.call("GET", file("~/run.sh"), nil).Expect(200).Text(), "")

	b.call("POST", "files/mkdir?path=x/y", nil).Expect(201)
	b.call("POST", "files/mkdir?path=x/y", nil).Expect(200)
	b.call("POST", "files/move?path=a/b/data.csv&to=~/run.sh", nil).Expect(409, "exists")
	b.call("POST", "files/move?path=a/b&to=x/new/b", nil).Expect(200, `"directory"`)
	b.call("GET", "files/stat?path=x/new/b/data.csv", nil).Expect(200, `"size":10`)
	equal(t, len(b.call("GET", "files/list", nil).Expect(200, `"truncated":false`).Object()["entries"].([]any)), 2)
	equal(t, len(b.call("GET", "files/list?depth=9", nil).Expect(200).Object()["entries"].([]any)), 6)
	equal(t, len(b.call("GET", "files/list?depth=9&limit=3", nil).Expect(200, `"truncated":true`).Object()["entries"].([]any)), 3)

	b.call("DELETE", file("x"), nil).Expect(409, "not empty")
	b.call("DELETE", file("x")+"&recursive=true", nil).Expect(204)
	b.call("DELETE", file("x")+"&recursive=true", nil).Expect(404)
	for _, needed := range []string{".", "..", "/", "~"} {
		b.call("DELETE", file(needed)+"&recursive=true", nil).Expect(403)
	}
	b.call("GET", file("a"), nil).Expect(409, "folder")
	b.call("PUT", file("a"), "x").Expect(409, "folder")
	b.call("PUT", "files", "x").Expect(400, "path")
	b.call("PUT", "files?path=this&that", "x").Expect(400, "that")
	b.call("PUT", "files?path=100%", "x").Expect(400, "percent")
	b.call("PUT", file("a\x00b"), "x").Expect(400, "NUL")
	b.call("PUT", file("f"), "x", "Content-Type", "multipart/form-data; boundary=x").Expect(400, "form")

	for _, name := range []string{"two words", "100%", "a#b?c&d+e", "line\r\nSet-Cookie: x", "-rf", `q"uo\te;`, "数据.csv", "~tilde", "bad\xff"} {
		b.call("PUT", file("odd/"+name), name).Expect(200)
		got := b.call("GET", file("odd/"+name), nil).Expect(200)
		equal(t, got.Text(), name)
		kind, parameters, err := mime.ParseMediaType(got.Header.Get("Content-Disposition"))
		must(t, err)
		equal(t, kind, "attachment")
		if name == "数据.csv" || name == "100%" || name == "two words" {
			equal(t, parameters["filename"], name)
		}
	}
	b.call("GET", "files/list?path=odd", nil).Expect(200, `"encoded_path":"%2Fworkspace%2Fproject%2Fodd%2Fbad%FF"`)
}

func TestFilesAreReachedAsTheUser(t *testing.T) {
	b := newBox(t, nil)
	b.shell(`echo mine > real; ln -s real alias; ln -s /etc etc; ln -s /.cellblock/link private; ln -s loop loop
		ln -s /dev/zero zero; mkfifo fifo; echo x > locked; chmod 0 locked`)
	b.call("PUT", file("alias"), "new").Expect(200)
	equal(t, b.shell("cat real; readlink alias"), "newreal")
	b.call("GET", "files/stat?path=alias", nil).Expect(200, `"type":"symlink"`, `"target":"real"`, `"target_type":"file"`)
	b.call("PUT", file("etc/passwd"), "x").Expect(403)
	b.call("GET", file("locked"), nil).Expect(403)
	b.call("GET", "files/list?path=private", nil).Expect(403)
	b.call("GET", "files/archive?path=private", nil).Expect(403)
	b.call("GET", "files/archive", nil).Expect(403, "locked")
	b.call("GET", file("loop"), nil).Expect(409)
	b.call("GET", file("/proc/self/status"), nil).Expect(200, "Uid:\t1000")
	for _, endless := range []string{"zero", "fifo"} {
		b.call("GET", file(endless), nil).Expect(409, "regular")
		b.call("PUT", file(endless), "x").Expect(409, "regular")
	}
	b.call("DELETE", file("etc")+"&recursive=true", nil).Expect(204)
	b.shell("test -e /etc/passwd && test ! -L etc")
}
