//go:build soak

package release

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAnOlderSessionHasNoRootUntilItRestarts(t *testing.T) {
	for _, release := range strings.Fields(cmp.Or(os.Getenv("CELLBLOCK_TEST_RELEASED"), releases)) {
		t.Run(filepath.Base(release), func(t *testing.T) {
			u := startOlder(t, build(t, release), ways[0], "embedded")
			u.g.Call(t, "POST", "/v1/workspaces", object{"name": "shared"}).Expect(201)
			ids := []string{u.g.Session(t, nil), u.g.Session(t, object{"workspace": "shared"})}
			for _, id := range ids {
				u.g.Call(t, "PUT", "/v1/sessions/"+id+"/files?path=~/kept", "of old").Expect(200)
			}
			u.g.Call(t, "POST", "/v1/sessions/"+ids[0]+"/publish", object{"name": "old"}).Expect(201)
			ways[0].replace(u)

			published := u.g.Session(t, object{"image": "old", "sudo": true})
			u.g.Call(t, "GET", "/v1/sessions/"+published, nil).Expect(200, "no sudo until it is restarted")
			for _, id := range append(ids, published) {
				path, asRoot := "/v1/sessions/"+id, object{"command": "whoami; cat /home/user/kept", "user": "root"}
				u.g.Call(t, "POST", path+"/commands", asRoot).Expect(409, "have no root")
				u.g.Call(t, "GET", path+"/files/list?user=root", nil).Expect(409, "have no root")
				u.g.Call(t, "POST", path+"/restart", nil).Expect(200)
				u.g.Call(t, "POST", path+"/commands", asRoot).Expect(200, `root\nof old`)
			}
		})
	}
}
