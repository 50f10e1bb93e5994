// Package cluster_test runs several real gateways on one Redis and one S3 server.
package cluster_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cellblock/cellblock/e2e/harness"
	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/internal/blob"
)

type object = harness.Object

// daemon runs a program until the test ends, or until the function that it returns is called.
func daemon(t *testing.T, command ...string) (pid int, kill func()) {
	t.Helper()
	process := exec.Command(command[0], command[1:]...)
	process.Dir = t.TempDir()
	log, err := os.Create(filepath.Join(process.Dir, "log"))
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	process.Stdout, process.Stderr, process.SysProcAttr = log, log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := process.Start(); err != nil {
		t.Fatalf("%v; `make test` installs it", err)
	}
	kill = func() { _, _ = process.Process.Kill(), process.Wait() }
	t.Cleanup(func() {
		if kill(); t.Failed() {
			text, _ := os.ReadFile(log.Name())
			t.Logf("the end of %s's log:\n%s", command[0], text[max(0, len(text)-1500):])
		}
	})
	return process.Process.Pid, kill
}

// freePorts finds ports that differ from each other. They are below those that Linux
// hands out, so no other test's listener takes one before its server starts.
func freePorts(t *testing.T, host string, count int) (ports []string) {
	t.Helper()
	for len(ports) < count {
		port := fmt.Sprint(20000 + rand.IntN(10000))
		listener, err := net.Listen("tcp", net.JoinHostPort(host, port))
		if errors.Is(err, syscall.EADDRINUSE) {
			continue
		} else if err != nil {
			t.Fatal(err)
		}
		defer listener.Close()
		ports = append(ports, port)
	}
	return ports
}

// startS3 runs SeaweedFS, and returns the URL of a bucket there.
func startS3(t *testing.T, host string) string {
	t.Helper()
	t.Setenv("AWS_ACCESS_KEY_ID", "test-key")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "test-secret")
	command := []string{
		"weed", "server", "-s3", "-ip=" + host, "-dir=" + t.TempDir(), "-s3.port.iceberg=0", "-master.telemetry=false",
		"-master.raftHashicorp", "-master.electionTimeout=200ms", "-master.heartbeatInterval=50ms", "-volume.max=64", "-volume.minFreeSpace=1GiB",
	}
	ports := freePorts(t, host, 8)
	for i, server := range []string{"s3", "master", "volume", "filer"} {
		command = append(command, "-"+server+".port="+ports[2*i], "-"+server+".port.grpc="+ports[2*i+1])
	}
	daemon(t, command...)
	t.Cleanup(func() {
		for _, port := range ports { // SeaweedFS names its sockets after its ports, and leaves them
			sockets, _ := filepath.Glob("/tmp/seaweedfs-*-" + port + ".sock")
			for _, socket := range sockets {
				_ = os.Remove(socket)
			}
		}
	})
	url := "s3://cellblock/test?endpoint=http://" + net.JoinHostPort(host, ports[0])
	harness.Eventually(t, "the S3 server takes a write", func() bool {
		bucket, err := blob.OpenBucket(t.Context(), url)
		return err == nil && bucket.Put(t.Context(), "ready", strings.NewReader("yes")) == nil
	})
	return url
}

func openBucket(t *testing.T, url string) *blob.Bucket {
	t.Helper()
	bucket, err := blob.OpenBucket(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	return bucket
}

// spareImageUpload saves moving a gigabyte: nodes see that the bucket has the
// default image, and then find it in the machine's cache.
func spareImageUpload(t *testing.T, s3 string) {
	t.Helper()
	id := images.IDOfRootFS(os.Getenv("CELLBLOCK_TEST_ROOTFS"))
	if err := openBucket(t, s3).Put(t.Context(), "images/v1/content/"+id, strings.NewReader("unread")); err != nil {
		t.Fatal(err)
	}
}

// A site is where a node runs.
type site struct {
	host string
	via  []string
}

var loopback = site{host: "127.0.0.1"}

type cluster struct {
	nodes          []*harness.Gateway
	s3, workspaces string
}

func startCluster(t *testing.T, redis, s3 string, sites []site, args ...string) *cluster {
	t.Helper()
	c := &cluster{s3: s3, workspaces: t.TempDir()}
	for _, at := range sites {
		node := harness.New(t, append([]string{"--redis", redis, "--s3", s3, "--workspace-dir", c.workspaces, "--cluster-listen", at.host + ":0"}, args...)...)
		node.Via, node.Address = at.via, at.host+":0"
		node.Run(t)
		c.nodes = append(c.nodes, node)
	}
	c.awaitAll(t)
	return c
}

type nodeInfo struct {
	Name     string
	Sessions int
	Draining bool
}

func nodesSeenBy(t *testing.T, node *harness.Gateway) []nodeInfo {
	t.Helper()
	var body struct{ Nodes []nodeInfo }
	node.Call(t, "GET", "/v1/nodes", nil).Expect(200).Into(&body)
	return body.Nodes
}

// awaitAll waits until each node is ready, and knows that of the others.
func (c *cluster) awaitAll(t *testing.T) {
	t.Helper()
	for _, node := range c.nodes {
		harness.Eventually(t, "the nodes know each other", func() bool {
			ready := 0
			for _, info := range nodesSeenBy(t, node) {
				if !info.Draining {
					ready++
				}
			}
			return ready == len(c.nodes) && node.Call(t, "GET", "/readyz", nil).Status == 200
		})
	}
}

// ownerOf gives a session's node, and the others.
func (c *cluster) ownerOf(t *testing.T, id string) (owner *harness.Gateway, others []*harness.Gateway) {
	t.Helper()
	name := c.nodes[0].Call(t, "GET", "/v1/sessions/"+id, nil).Expect(200).Object()["node"]
	for _, node := range c.nodes {
		if nodesSeenBy(t, node)[0].Name == name {
			owner = node
		} else {
			others = append(others, node)
		}
	}
	return owner, others
}

// command runs the CLI, with the variables that reach a node.
func command(t *testing.T, node *harness.Gateway, args ...string) string {
	t.Helper()
	cmd := exec.Command(harness.Binary(t), args...)
	cmd.Env = append(os.Environ(), "CELLBLOCK_URL="+node.URL, "CELLBLOCK_TOKEN="+harness.Token)
	var complaint strings.Builder
	cmd.Stderr = &complaint
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("cellblock %v: %v: %s", args, err, &complaint)
	}
	return strings.TrimSpace(string(out))
}

func execute(t *testing.T, node *harness.Gateway, id, code string, headers ...string) object {
	t.Helper()
	return node.Call(t, "POST", "/v1/sessions/"+id+"/execute", object{"code": code}, headers...).Expect(200).Object()
}

func expect(t *testing.T, node *harness.Gateway, id, code, want string) {
	t.Helper()
	if result := execute(t, node, id, code); result["result"] != want {
		t.Fatalf("%s gave %v, want %s", code, result, want)
	}
}

// waitFor reports whether a channel is closed within a moment.
func waitFor(done <-chan struct{}, patience time.Duration) bool {
	select {
	case <-done:
		return true
	case <-time.After(patience):
		return false
	}
}

// awaitPaused waits until a node's sandboxes have been paused for over a second.
func awaitPaused(t *testing.T, node *harness.Gateway) {
	t.Helper()
	harness.Eventually(t, "the sandboxes are paused", func() bool {
		sandboxes := node.Entries("sandboxes")
		for _, id := range sandboxes {
			mark, err := os.Stat(filepath.Join(node.DataDir, "sandboxes", id, "paused"))
			if err != nil || time.Since(mark.ModTime()) < 3*time.Second {
				return false
			}
		}
		return len(sandboxes) > 0
	})
}
