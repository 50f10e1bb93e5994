package images_test

import (
	"archive/tar"
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/e2e/harness"
	"github.com/cellblock/cellblock/e2e/harness/imagetest"
	"github.com/cellblock/cellblock/images/rootfs"
)

const buildersConfig = `
[profiles.default]
registries = ["%[1]s/team", "%[1]s/private"]
allow = ["%[2]s"]
private = ["127.0.0.1"]

[profiles.rootless]
root = false
hardened = true
registries = ["%[1]s"]
private = ["127.0.0.1"]
disk = "64MiB"
file_size = "200MiB"
processes = 20

[profiles.hasty]
execution_time = "1s"

[profiles.outward]
registries = ["*"]
allow = ["%[1]s"]

[tenants.poor]
storage = "2MiB"

[tenants.small]
memory = "1GiB"
`

// A site is a gateway, a registry, and two servers of which the default profile allows one.
type site struct {
	*harness.Gateway
	registry, shell, allowed, forbidden, auditLog string
	// trespasses counts requests to the forbidden server, which is also the host's proxy.
	trespasses atomic.Int32
}

func startSite(t *testing.T) *site {
	s, dir, shell := &site{}, t.TempDir(), imagetest.Shell(t)
	s.registry = imagetest.Registry(t, map[string]v1.Image{"team/shell:1": shell, "team/stack:1": stackImage(t), "private/shell:1": shell, "other/shell:1": shell})
	s.shell = "FROM " + s.registry + "/team/shell:1\n"
	forbidden := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { s.trespasses.Add(1) }))
	t.Cleanup(forbidden.Close)
	allowed := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/elsewhere" {
			http.Redirect(w, r, forbidden.URL, http.StatusFound)
		}
		fmt.Fprintln(w, "served")
	}))
	t.Cleanup(allowed.Close)
	s.allowed, s.forbidden, s.auditLog = allowed.Listener.Addr().String(), forbidden.Listener.Addr().String(), filepath.Join(dir, "audit")
	login := base64.StdEncoding.EncodeToString([]byte(imagetest.User + ":" + imagetest.Password))
	write(t, dir, "config.json", fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, s.registry, login))
	s.Gateway = harness.New(t, "--audit-log", s.auditLog, "--config", write(t, dir, "c.toml", fmt.Sprintf(buildersConfig, s.registry, s.allowed)))
	s.Env = []string{"DOCKER_CONFIG=" + dir, "http_proxy=" + forbidden.URL, "PIP_INDEX_URL=" + forbidden.URL}
	s.Run(t)
	return s
}

// A builder is a tenant of a site.
type builder struct {
	*client.Client
	t     *testing.T
	s     *site
	token string
}

func (s *site) tenant(t *testing.T, name string) builder {
	token := strings.TrimSpace(string(must(exec.Command(harness.Binary(t), "token", "create", name, "--data-dir", s.DataDir).Output())))
	return builder{must(client.New(s.URL, &client.Options{Token: token})), t, s, token}
}

func (b builder) build(o client.BuildOptions) (*client.BuildInfo, string) {
	b.t.Helper()
	if o.Name == "" {
		o.Name = "app"
	}
	started, err := b.StartBuild(b.t.Context(), &o)
	if err != nil {
		b.t.Fatal(err)
	}
	var log strings.Builder
	return must(b.FollowBuild(b.t.Context(), started.ID, func(line client.BuildLine) { log.WriteString(line.Text + "\n") })), log.String()
}

func (b builder) succeeds(o client.BuildOptions) (*client.BuildInfo, string) {
	b.t.Helper()
	info, log := b.build(o)
	if info.State != client.BuildSucceeded {
		b.t.Fatalf("the build %s: %s\n%s", info.State, info.Error, log)
	}
	return info, log
}

func (b builder) fails(o client.BuildOptions, words ...string) {
	b.t.Helper()
	info, log := b.build(o)
	if info.State != client.BuildFailed {
		b.t.Fatalf("%s\n%s\n%s", o.Dockerfile, info.State, log)
	}
	harness.Contains(b.t, log+info.Error, words...)
}

func (b builder) files(info *client.BuildInfo) *rootfs.Tree {
	return filesOf(b.t, filepath.Join(b.s.DataDir, "images/content", info.Image, "rootfs.erofs"))
}

func (b builder) upload(headers ...tar.Header) string {
	var content bytes.Buffer
	archive := tar.NewWriter(&content)
	for _, header := range headers {
		must(0, archive.WriteHeader(&header))
	}
	must(0, archive.Close())
	return must(b.UploadContext(b.t.Context(), &content))
}

func TestTenantsBuild(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	t.Run("together", func(t *testing.T) {
		for name, part := range map[string]func(builder){
			"life": testAnImagesLife, "network": testABuildsNetwork, "host": testABuildNamesNoHostFile, "limits": testABuildsLimits, "cancel": testCancelling,
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				part(s.tenant(t, name))
			})
		}
	})
	if s.trespasses.Load() > 0 {
		t.Error("a build reached a server that the profile doesn't allow")
	}
	t.Run("crash", func(t *testing.T) { testACrashEndsABuild(s.tenant(t, "life")) })
	s.Stop(t)
	harness.Contains(t, string(must(os.ReadFile(s.auditLog))), `"type":"image","tenant":"life"`, `"action":"build"`, `"action":"delete"`, `"outcome":"cancelled"`,
		`"type":"connection","tenant":"network"`)
}

func testAnImagesLife(b builder) {
	t, s, ctx := b.t, b.s, b.t.Context()
	dir := t.TempDir()
	steps := "FROM " + s.registry + "/team/stack:1\nWORKDIR /app\nCOPY *.py .\nRUN python -c \"open('made', 'w').write('once'); print('making')\"\n"
	write(t, dir, "answer.py", "VALUE = 42")
	write(t, dir, "Dockerfile", steps+"ENV VERSION=1 PYTHONPATH=/app\n")
	cli := func(args ...string) string {
		t.Helper()
		output, err := onGateway(t, s.Gateway, b.token, args...)
		if err != nil {
			t.Fatalf("image %v: %v\n%s", args, err, output)
		}
		return output
	}
	harness.Contains(t, cli("build", filepath.Join(dir, "Dockerfile"), "--name", "shop"), "   making\n", "Image shop is ready")
	first := must(b.Image(ctx, "shop"))
	harness.Contains(t, cli("ls"), "shop", first.ID, "python3")
	harness.Contains(t, cli("inspect", "shop"), `"workdir": "/app"`, `"VERSION": "1"`)
	old := must(b.Create(ctx, &client.CreateOptions{Image: "shop"}))
	const probe = "import answer, os; print(answer.VALUE, open('/app/made').read(), os.environ['VERSION'])"
	expect := func(session *client.Session, want string) {
		t.Helper()
		harness.Contains(t, fmt.Sprint(must(session.Execute(ctx, probe, nil)).Outputs), want)
	}
	expect(old, "42 once 1")

	// No other tenant finds it, or its steps.
	stranger := s.tenant(t, "stranger")
	for _, name := range []string{"shop", "shop:default", "shop:" + first.Build, first.ID} {
		_, describing := stranger.Image(ctx, name)
		_, creating := stranger.Create(ctx, &client.CreateOptions{Image: name})
		for _, err := range []error{describing, creating, stranger.DeleteImage(ctx, name), stranger.TagImage(ctx, name, "mine")} {
			if !errors.Is(err, client.ErrNotFound) {
				t.Errorf("a stranger who asked for %s got %v", name, err)
			}
		}
	}
	if specs := s.Call(t, "GET", "/api/kernelspecs", nil).Expect(200).Text(); strings.Contains(specs, "shop") {
		t.Errorf("another tenant is offered %s", specs)
	}
	s.Call(t, "GET", "/api/kernelspecs", nil, "Authorization", "token "+b.token).Expect(200, `"shop"`)
	if output, err := onGateway(t, s.Gateway, stranger.token, "build", dir, "--name", "shop"); err != nil || strings.Contains(output, "(cached)") {
		t.Errorf("the stranger's own build: %v\n%s", err, output)
	}

	write(t, dir, "Dockerfile", steps+"ENV VERSION=2 PYTHONPATH=/app\n")
	harness.Contains(t, cli("build", dir, "--name", "shop"), "(cached)")
	second := must(b.Image(ctx, "shop"))
	derived, _ := b.succeeds(client.BuildOptions{Name: "derived:v1", Dockerfile: "FROM shop\nENV VERSION=3"})
	sizeOf := func(id string) fs.FileInfo {
		return must(os.Stat(filepath.Join(s.DataDir, "images/content", id, "rootfs.erofs")))
	}
	if !os.SameFile(sizeOf(second.ID), sizeOf(derived.Image)) {
		t.Error("an image that changes no file has a copy of its base's")
	}
	cli("rm", "shop", "derived:v1")
	harness.Eventually(t, "an image that no one needs is deleted", func() bool { return !slices.Contains(s.Entries("images/content"), derived.Image) })
	must(0, old.Hibernate(ctx))
	image(t, s.Gateway, "prune")
	expect(old, "42 once 1")
	must(0, old.Delete(ctx))

	for want, o := range map[error]client.BuildOptions{
		client.ErrConflict: {Name: "python3", Dockerfile: s.shell}, client.ErrInvalid: {Name: "a", Dockerfile: "FROM scratch\nONBUILD RUN b"},
		client.ErrNotFound: {Name: "a", Dockerfile: s.shell, Context: stranger.upload()},
	} {
		if _, err := b.StartBuild(ctx, &o); !errors.Is(err, want) {
			t.Errorf("%+v gave %v, want %v", o, err, want)
		}
	}
	if output, err := onGateway(t, s.Gateway, b.token, "build", "r"); err == nil || !strings.Contains(output, "only Dockerfiles") {
		t.Errorf("%v: %s", err, output)
	}
}

func testABuildsNetwork(b builder) {
	t, s := b.t, b.s
	fetch := func(address string) string {
		host, port, _ := strings.Cut(address, ":")
		return fmt.Sprintf(`RUN ["bash", "-c", "exec 3<>/dev/tcp/%s.ip.cellblock/%s && printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3 && [[ $(cat <&3) == *served* ]]"]`, host, port) + "\n"
	}
	info, _ := b.succeeds(client.BuildOptions{Dockerfile: s.shell + "ADD http://" + s.allowed + "/file /srv/\n" + strings.TrimSuffix(fetch(s.allowed), "\"]\n") + ` && echo \"[$http_proxy$PIP_INDEX_URL]\" >/lent"]`})
	files := b.files(info)
	holds(t, files, "srv/file", "served")
	holds(t, files, "lent", "[]")

	b.fails(client.BuildOptions{Dockerfile: s.shell + fetch(s.forbidden)}, "line 2", "exit status")
	b.fails(client.BuildOptions{Dockerfile: s.shell + fetch(s.allowed), Profile: "rootless"}, "no network rule allows 127.0.0.1")
	b.fails(client.BuildOptions{Dockerfile: s.shell + strings.Replace(fetch(s.allowed), ".ip.cellblock", "", 1)}, "refused")
	for _, url := range []string{s.forbidden, s.allowed + "/elsewhere"} {
		b.fails(client.BuildOptions{Dockerfile: s.shell + "ADD http://" + url + " /a"}, "no network rule allows "+s.forbidden)
	}
	b.fails(client.BuildOptions{Dockerfile: "FROM " + s.forbidden + "/team/shell:1"}, "doesn't allow pulling", "--allow-registry "+s.forbidden)
	for _, repository := range []string{"other/shell:1", "team/../other/shell:1", "teams/shell:1"} {
		b.fails(client.BuildOptions{Dockerfile: "FROM " + s.registry + "/" + repository}, "doesn't allow pulling")
	}
	b.fails(client.BuildOptions{Dockerfile: s.shell, Profile: "outward"}, "has a loopback address")

	private := client.BuildOptions{Dockerfile: "FROM " + s.registry + "/private/shell:1"}
	b.fails(private, "401") // though the gateway's user has signed in
	private.Logins = map[string]client.Login{s.registry: {Username: imagetest.User, Password: imagetest.Password}}
	b.succeeds(private)
}

func testABuildNamesNoHostFile(b builder) {
	t := b.t
	dir := t.TempDir()
	secret := write(t, dir, "secret", "the host's")
	for _, from := range []string{"FROM oci:" + dir, "FROM docker-archive:" + secret, "FROM scratch\nCOPY --from=oci:" + dir + " / /"} {
		b.fails(client.BuildOptions{Dockerfile: from}, "can't name a file")
	}
	link := tar.Header{Name: "link", Typeflag: tar.TypeSymlink, Linkname: dir}
	for steps, words := range map[string]string{
		"COPY link/secret /": "not in the context", "COPY " + secret + " /": "not in the context", "COPY ../secret /": "outside the context",
		"ADD file://" + secret + " /": "only files at http",
	} {
		b.fails(client.BuildOptions{Dockerfile: "FROM scratch\n" + steps, Context: b.upload(link)}, words)
	}
	b.fails(client.BuildOptions{Dockerfile: "FROM scratch\nCOPY . /", Context: b.upload(tar.Header{Name: "../outside"})}, "leads out of the root")
	b.fails(client.BuildOptions{Dockerfile: "FROM scratch\nCOPY . /", Context: b.upload(tar.Header{Name: "twin", Typeflag: tar.TypeLink, Linkname: secret})}, "no file of the image")
	b.fails(client.BuildOptions{Dockerfile: "FROM scratch\nCOPY . /", Context: must(b.UploadContext(t.Context(), strings.NewReader("no archive")))}, "the context")
	info, _ := b.succeeds(client.BuildOptions{Dockerfile: "FROM scratch\nCOPY . /in/", Context: b.upload(link, tar.Header{Name: "link/planted"})})
	if _, err := os.Stat(filepath.Join(dir, "planted")); err == nil || b.files(info).Has("in/link/secret") {
		t.Error("a link in the context led to the host")
	}
	if must(b.Image(t.Context(), "app")).HasKernel {
		t.Error("an empty image has a kernel")
	}
}

func testABuildsLimits(b builder) {
	t, s := b.t, b.s
	rootless := func(steps string) client.BuildOptions {
		return client.BuildOptions{Dockerfile: s.shell + steps, Profile: "rootless"}
	}
	info, _ := b.succeeds(rootless(`WORKDIR /app
RUN <<END
#!/bin/bash
echo $(id -u) $(ulimit -u) >who; ! echo >/bin/planted
END
USER root`))
	holds(t, b.files(info), "app/who", "1000 20")
	if details := must(b.Image(t.Context(), "app")); details.User != "" {
		t.Errorf("a profile without root gave an image whose user is %q", details.User)
	}
	b.fails(rootless("RUN sudo id"), "neither root nor sudo")
	b.fails(rootless("USER 0\nRUN id"), "line 3", "doesn't allow root")
	b.fails(rootless("RUN head -c 100000000 /dev/zero >/tmp/large"), "No space left")
	b.fails(rootless("RUN truncate -s 100M /tmp/sparse"), "over the limit of 64 MiB")
	b.succeeds(client.BuildOptions{Name: "base", Dockerfile: s.shell + "USER root"})
	if details := must(b.Image(t.Context(), "base")); details.User != "root" {
		t.Errorf("USER root gave the user %q", details.User)
	}
	info, _ = b.succeeds(client.BuildOptions{Dockerfile: `FROM base
RUN ! kill -9 1 && mkdir -m 777 /out && echo $(id -u) $HOME >/out/who
USER 7:8
RUN echo $(id -u) $(id -g) >/out/other`})
	holds(t, b.files(info), "out/who", "0 /root")
	holds(t, b.files(info), "out/other", "7 8")
	for _, name := range []string{"usr/bin/sudo", "etc/profile.d/zz-cellblock-root.sh", "run/cellblock"} {
		if _, err := b.files(info).Lstat(name); err == nil {
			t.Errorf("the guest's %s is in the image", name)
		}
	}
	b.fails(client.BuildOptions{Dockerfile: "FROM base\nRUN sleep 1000", Profile: "hasty"}, "over the profile's execution_time")
	s.tenant(t, "poor").fails(client.BuildOptions{Dockerfile: s.shell}, "storage quota")
	s.tenant(t, "small").fails(client.BuildOptions{Dockerfile: s.shell + "RUN id"}, "memory quota")
}

// startSleeper returns once its step has begun.
func (b builder) startSleeper() (id, path string) {
	id = must(b.StartBuild(b.t.Context(), &client.BuildOptions{Name: "sleeper", Dockerfile: b.s.shell + "RUN echo asl''eep; sleep 1000"})).ID
	path = "/v1/builds/" + id + "/log"
	harness.Eventually(b.t, "the step prints", func() bool {
		return strings.Contains(b.s.Call(b.t, "GET", path, nil, "Authorization", "token "+b.token).Expect(200).Text(), "asleep")
	})
	return id, path
}

func testCancelling(b builder) {
	t, ctx := b.t, b.t.Context()
	id, path := b.startSleeper()
	queued := must(b.StartBuild(ctx, &client.BuildOptions{Name: "next", Dockerfile: "FROM scratch"}))
	if state := must(b.BuildInfo(ctx, queued.ID)).State; state != client.BuildQueued {
		t.Errorf("a tenant's second build is %s", state)
	}
	must(0, b.CancelBuild(ctx, id))
	for id, want := range map[string]client.BuildState{id: client.BuildCancelled, queued.ID: client.BuildSucceeded} {
		if got := must(b.FollowBuild(ctx, id, nil)); got.State != want {
			t.Errorf("%+v, want %s", got, want)
		}
	}
	resumed := b.s.Call(t, "GET", path, nil, "Authorization", "token "+b.token, "Accept", "text/event-stream", "Last-Event-ID", "2").Expect(200, "id: 3\n", "asleep", "event: end")
	if strings.Contains(resumed.Text(), "id: 2\n") {
		t.Errorf("a resumed log repeats itself:\n%s", resumed.Text())
	}
}

func testACrashEndsABuild(b builder) {
	t, s := b.t, b.s
	kept, _ := b.succeeds(client.BuildOptions{Name: "kept", Dockerfile: s.shell})
	id, _ := b.startSleeper()
	s.Kill()
	s.Run(t)
	if info := must(b.FollowBuild(t.Context(), id, nil)); info.State != client.BuildFailed || !strings.Contains(info.Error, "the gateway stopped") {
		t.Errorf("%+v", info)
	}
	left := slices.DeleteFunc(s.Entries("sandboxes"), func(id string) bool { return !strings.HasPrefix(id, "build-") })
	if left = append(left, s.Entries("images/scratch")...); len(left) > 0 {
		t.Errorf("the build left %v", left)
	}
	if now := must(b.Image(t.Context(), "kept")); now.ID != kept.Image {
		t.Errorf("the image %s is now %s", kept.Image, now.ID)
	}
}
