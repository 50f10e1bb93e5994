//go:build soak

package release

import (
	"cmp"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
	"github.com/cellblock/cellblock/e2e/harness/clustertest"
	"github.com/cellblock/cellblock/internal/redistest"
)

type object = harness.Object

const (
	firstRelease = "699e6be"
	// releases are the commits whose stored data must still open.
	releases = firstRelease + " 5385308 e22a2f8"
)

// CELLBLOCK_TEST_RELEASED may list other commits, or the absolute paths of checkouts after `make build`.
func TestSessionsOfTheReleasedCommitStillWork(t *testing.T) {
	for _, release := range strings.Fields(cmp.Or(os.Getenv("CELLBLOCK_TEST_RELEASED"), releases)) {
		t.Run(filepath.Base(release), func(t *testing.T) {
			older := build(t, release)
			for _, way := range ways {
				for _, store := range way.stores() {
					t.Run(way.name+"/"+store, func(t *testing.T) { upgrade(t, older, way, store) })
				}
			}
		})
	}
}

func build(t *testing.T, release string) (dir string) {
	if filepath.IsAbs(release) {
		return release
	}
	dir = t.TempDir()
	run(t, checkout, "git", "clone", "--quiet", "--no-checkout", ".", dir)
	run(t, dir, "git", "checkout", "--quiet", release)
	run(t, dir, "make", "build")
	return dir
}

// A way is how the older gateway gives way to this one.
type way struct {
	name, onStop string
	inCluster    bool
	// dropsUnread says that the older one keeps no messages for an absent client.
	dropsUnread bool
	// queued are the replies that a notebook's queued cell may get.
	queued  []string
	replace func(u *upgrading)
}

// Up to 5385308, a queued cell's code was stored only in a drain, and a pause forgot the cell altogether.
var (
	ran       = []string{"ok"}
	answered  = []string{"ok", "aborted"}
	forgotten = []string{"ok", "aborted", ""}
)

var ways = []way{
	{name: "asleep", onStop: "hibernate", queued: answered, replace: func(u *upgrading) { u.g.Stop(u); u.restart() }},
	{name: "running", onStop: "keep", queued: answered, replace: func(u *upgrading) { u.g.Stop(u); u.restart() }},
	{name: "killed", onStop: "keep", dropsUnread: true, queued: answered, replace: func(u *upgrading) { u.g.Kill(); u.restart() }},
	{name: "in the bucket", onStop: "drain", inCluster: true, dropsUnread: true, queued: answered, replace: func(u *upgrading) { u.g.Stop(u); u.addNode() }},
	{name: "drained", onStop: "drain", inCluster: true, queued: ran, replace: func(u *upgrading) {
		old := u.g
		u.addNode()
		(&clustertest.Cluster{Nodes: []*harness.Gateway{old, u.g}}).AwaitAll(u.T)
		old.Stop(u)
	}},
	{name: "paused", onStop: "keep", inCluster: true, dropsUnread: true, queued: forgotten, replace: func(u *upgrading) {
		u.redis.Stop()
		clustertest.AwaitPaused(u.T, u.g)
		u.g.Kill()
		u.redis.Restart()
		u.restart()
	}},
}

func (w way) stores() []string {
	if w.inCluster {
		return []string{"Redis"}
	}
	return []string{"embedded", "Redis"}
}

// An upgrading is a gateway of the older build, and later one of this build.
type upgrading struct {
	*testing.T
	g       *harness.Gateway
	redis   *redistest.Server
	current string
	// tokenArgs say where the tokens are kept.
	tokenArgs  []string
	workspaces string
}

func startOlder(t *testing.T, older string, way way, store string) *upgrading {
	u := &upgrading{T: t, current: harness.Binary(t)}
	t.Setenv("CELLBLOCK_BIN", older+"/bin/cellblock")
	libexec := "CELLBLOCK_LIBEXEC=" + older + "/libexec/cellblock"
	var s3, workspaces string
	var args []string
	if store == "Redis" {
		u.redis = redistest.Start(t)
		args = append(args, "--redis", u.redis.URL())
	}
	if way.inCluster {
		s3, workspaces = clustertest.StartS3(t, clustertest.Loopback.Host).URL, t.TempDir()
		clustertest.SpareImageUpload(t, s3)
		said := strings.Fields(run(t, ".", "env", libexec, harness.Binary(t), "image", "build", "python3", "--data-dir", t.TempDir()))
		t.Setenv("CELLBLOCK_TEST_ROOTFS", said[len(said)-1])
		clustertest.SpareImageUpload(t, s3)
		args = append(args, "--s3", s3, "--workspace-dir", workspaces, "--cluster-listen=127.0.0.1:0", "--drain-grace=200ms")
	}
	u.g = harness.New(t, append(args, "--on-stop="+way.onStop)...)
	u.g.Env = []string{libexec}
	u.tokenArgs, u.workspaces = []string{"--data-dir", u.g.DataDir}, u.g.DataDir+"/workspaces"
	if way.inCluster {
		u.tokenArgs, u.workspaces = append(u.tokenArgs, "--s3", s3), workspaces
	}
	u.g.Run(t)
	u.awaitOK("/readyz")
	return u
}

func (u *upgrading) awaitOK(path string, headers ...string) {
	u.Helper()
	harness.Eventually(u, path+" answers", func() bool { return u.g.Call(u, "GET", path, nil, headers...).Status == http.StatusOK })
}

func (u *upgrading) restart() {
	u.Setenv("CELLBLOCK_BIN", u.current)
	u.g.Env, u.g.Args = nil, append(u.g.Args, "--on-stop=keep")
	u.g.Run(u)
}

// addNode starts this build on an empty data folder.
func (u *upgrading) addNode() {
	u.g = harness.New(u, u.g.Args...)
	u.restart()
}

// storeTokens gives the check of a tenant's token, a revoked one and a session's.
func (u *upgrading) storeTokens(id string) (check func(*testing.T)) {
	token := func(args ...string) string {
		said := run(u.T, ".", slices.Concat([]string{"sh", "-c", `"$@" 2>/dev/null`, "sh", harness.Binary(u), "token"}, args, u.tokenArgs)...)
		return "token " + strings.TrimSpace(said)
	}
	revoked := token("create", "team", "--name", "revoked")
	token("revoke", "revoked")
	tenant := token("create", "team", "--name", "kept")
	u.awaitOK("/v1/sessions", "Authorization", tenant)
	theirs := "/v1/sessions/" + u.g.Call(u, "POST", "/v1/sessions", nil, "Authorization", tenant).Expect(http.StatusCreated).Object()["id"].(string)
	single := "token " + u.g.Call(u, "POST", "/v1/sessions/"+id+"/tokens", nil).Expect(http.StatusCreated).Object()["token"].(string)
	return func(t *testing.T) {
		u.awaitOK(theirs+"/history", "Authorization", tenant)
		u.g.Call(t, "POST", theirs+"/execute", object{"code": "6 * 7"}, "Authorization", tenant).Expect(http.StatusOK, "42")
		u.g.Call(t, "GET", "/v1/sessions/"+id, nil, "Authorization", tenant).Expect(http.StatusNotFound)
		u.g.Call(t, "GET", "/v1/sessions/"+id, nil, "Authorization", single).Expect(http.StatusOK)
		u.g.Call(t, "GET", theirs, nil, "Authorization", revoked).Expect(http.StatusUnauthorized)
	}
}

func upgrade(t *testing.T, older string, way way, kind string) {
	u := startOlder(t, older, way, kind)
	isAsleep := way.onStop == "hibernate"
	checks := map[string]func(stored){
		"wake": stored.wakes, "rollback": stored.rollsBack, "fork": stored.forks, "restart": stored.restarts, "crash": stored.recovers,
	}
	sessions := map[string]stored{}
	for name := range checks {
		sessions[name] = store(t, u.g, nil)
		if way.inCluster && name != "wake" { // a node is left with some of each kind
			sessions[name].call("POST", "/hibernate", nil).Expect(http.StatusOK)
		}
	}
	sessions["mid-cell"], checks["mid-cell"] = storeInMidCell(t, u.g, way.queued)
	sessions["atomic"], checks["atomic"] = storeInAtomicCell(t, u.g)
	if !way.dropsUnread {
		sessions["unread"], checks["unread"] = storeUnreadAnswer(t, u.g)
	}
	sessions["fork"].call("POST", "/publish", object{"name": "published"}).Expect(http.StatusCreated)
	checkTokens := u.storeTokens(sessions["wake"].id)

	shared := store(t, u.g, object{"workspace": "default"})
	shared.socket().Run("held = {}\nfor name in 'same', 'removed', 'replaced':\n    with open(name, 'w') as f: f.write(name)\n    held[name] = open(name)")
	u.g.Call(t, "POST", "/api/sessions", object{"path": "a.ipynb", "kernel": object{"id": shared.id}}).Expect(http.StatusCreated)
	folders, _ := filepath.Glob(u.workspaces + "/*/default/files")
	isFirstRelease := strings.Contains(run(t, ".", harness.Binary(t), "version"), firstRelease)
	shared.shown = nil
	sessions["workspace"], checks["workspace"] = shared, func(s stored) {
		s.g.Call(s, "GET", "/api/sessions", nil).Expect(http.StatusOK, "a.ipynb", s.id)
		s.g.Call(s, "GET", "/api/contents/file", nil).Expect(http.StatusOK, `"content":"sleep"`)
		if isAsleep {
			s.hearsOfChangedFiles(folders[0], isFirstRelease)
		} else {
			s.socket().Expect(state, atSleep)
			s.socket().Expect("held['same'].read()", "'same'")
		}
	}

	way.replace(u)
	for _, s := range sessions {
		u.awaitOK("/v1/sessions/" + s.id + "/history")
	}
	t.Run("tokens", checkTokens)
	for _, name := range slices.Sorted(maps.Keys(checks)) {
		t.Run(name, func(t *testing.T) {
			s := sessions[name]
			s.T, s.g = t, u.g
			s.looksTheSame()
			if isInACell := name == "mid-cell" || name == "atomic"; isAsleep && !isInACell && s.g.State(t, s.id) != "hibernated" {
				t.Fatalf("it is %s", s.g.State(t, s.id))
			}
			checks[name](s)
			s.call("DELETE", "", nil).Expect(http.StatusNoContent)
		})
	}
	t.Run("publication", func(t *testing.T) {
		id := u.g.Call(t, "POST", "/api/kernels", object{"name": "published"}).Expect(http.StatusCreated).Object()["id"].(string)
		u.g.Connect(t, u.g.Own(t, id)).Expect(state, atSleep)
		stored{T: t, g: u.g}.expectUndone(id, undoneAtSleep)
	})
}
