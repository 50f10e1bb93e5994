package agent

import (
	"fmt"
	"os"
	"testing"

	"github.com/cellblock/cellblock/gateway/agent"
)

func TestOneShotCodeTakesAndReturnsFiles(t *testing.T) {
	c := open(t)
	r := c.result("POST", "/v1/execute", object{
		"code":  "import os; open('b/out', 'wb').write(open('a').read().encode() + open('b/c', 'rb').read()); os.remove('a'); open('empty', 'w'); 1 / 0",
		"files": []object{{"path": "a", "content": "hi"}, {"path": "/workspace/b/c", "content": "/w==", "encoding": "base64"}},
	})
	c.expect(`["error",[{"path":"/workspace/a","change":"deleted","size":0},{"path":"/workspace/b/out","change":"created","size":3,"mode":"0644","content":"aGn/"},`+
		`{"path":"/workspace/empty","change":"created","size":0,"mode":"0644","content":""}]]`, r.Status, r.Files)

	for says, body := range map[string]object{
		"must be beneath /workspace": {"files": []object{{"path": "../a"}}},
		"must name the file":         {"files": []object{{"path": "a/"}}},
		"not base64":                 {"files": []object{{"path": "a", "content": "!", "encoding": "base64"}}},
		"which is a link or a file":  {"files": []object{{"path": "a"}, {"path": "a/b"}}},
		"cwd must be beneath":        {"cwd": "/etc"},
		"max_file_bytes must be":     {"max_file_bytes": 1 << 30},
	} {
		body["code"] = "1"
		c.call("POST", "/v1/execute", body).Expect(400, says)
	}
	const request = "--x\r\nContent-Disposition: form-data; name=request\r\n\r\n{\"code\": \"1\"}\r\n--x"
	for says, form := range map[string]string{
		"begins with the part": "--x--\r\n",
		"are named":            request + "\r\nContent-Disposition: form-data; name=other\r\n\r\n\r\n--x--\r\n",
		"cut short":            request + "\r\nContent-Disposition: form-data; name=file; filename=a\r\n\r\nhalf",
	} {
		c.call("POST", "/v1/execute", form, "Content-Type", "multipart/form-data; boundary=x").Expect(400, says)
	}
}

func TestAQuickLookMissesNoFile(t *testing.T) {
	c := open(t)
	sent := []object{{"path": "a", "content": "1"}}
	for want, body := range map[string]object{
		`[[{"path":"/workspace/a","change":"changed","size":2,"mode":"0644","content":"MTI="}]]`:       {"code": "f = open('a', 'a'); f.write('2')", "files": sent},
		`[[{"path":"/workspace/a","change":"deleted","size":0}]]`:                                      {"code": "import os; os.remove('a')", "files": sent},
		`[[{"path":"/home/user/b","change":"created","size":0,"omitted":"it is outside /workspace"}]]`: {"code": "open('/home/user/b', 'w')", "max_file_bytes": 1},
	} {
		c.expect(want, c.result("POST", "/v1/execute", body).Files)
	}

	// Should the script fail, or a new sandbox not be bare, runs would only get slower.
	script, err := os.ReadFile("../../gateway/agent/closefiles.py")
	if err != nil {
		t.Fatal(err)
	}
	code := fmt.Sprintf("import gc; gc.get_objects = None; get_ipython().display_pub.publish = print; exec(%q, {})", script)
	c.expect(`["{'application/vnd.cellblock.bare+json': ['/workspace', '/tmp', '/home/user']}\n"]`, c.result("POST", "/v1/execute", object{"code": code}).Stdout)
}

func TestACrowdedFolderHidesNoOtherFile(t *testing.T) {
	c := open(t)
	var r agent.Result
	c.call("POST", "/v1/execute", object{"max_file_bytes": 3, "code": `import os
os.mkdir('a'); open('z', 'w').write('end'); open('a/x', 'w').write('more')
for i in range(10_001): os.link('a/x', f'a/{i}')`}).Expect(200).Into(&r)
	last := r.Files[len(r.Files)-1]
	c.expect(`[10000,true,"/workspace/z","end",true]`, len(r.Files), r.FilesTruncated, last.Path, string(last.Content), r.Files[0].Omitted != "")
}
