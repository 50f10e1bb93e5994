package clustertest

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

	"github.com/cellblock/cellblock/e2e/harness"
	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/internal/blob"
)

// Daemon runs a program until the test ends, or until the function that it returns is called.
func Daemon(t *testing.T, command ...string) (pid int, kill func()) {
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

// FreePorts finds ports that differ from each other. They are below those that Linux
// hands out, so no other test's listener takes one before its server starts.
func FreePorts(t *testing.T, host string, count int) (ports []string) {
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

// An S3 is a SeaweedFS with one bucket.
type S3 struct {
	URL  string
	PID  int
	Kill func()
}

// StartS3 runs one until the test ends.
func StartS3(t *testing.T, host string) S3 {
	t.Helper()
	t.Setenv("AWS_ACCESS_KEY_ID", "test-key")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "test-secret")
	command := []string{
		"weed", "server", "-s3", "-ip=" + host, "-dir=" + t.TempDir(), "-s3.port.iceberg=0", "-master.telemetry=false",
		"-master.raftHashicorp", "-master.electionTimeout=200ms", "-master.heartbeatInterval=50ms", "-volume.max=64", "-volume.minFreeSpace=1GiB",
	}
	ports := FreePorts(t, host, 8)
	for i, server := range []string{"s3", "master", "volume", "filer"} {
		command = append(command, "-"+server+".port="+ports[2*i], "-"+server+".port.grpc="+ports[2*i+1])
	}
	pid, kill := Daemon(t, command...)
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
	return S3{url, pid, kill}
}

// OpenBucket opens the bucket at an S3's URL.
func OpenBucket(t *testing.T, url string) *blob.Bucket {
	t.Helper()
	bucket, err := blob.OpenBucket(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	return bucket
}

// SpareImageUpload saves moving a gigabyte: nodes see that the bucket has the
// default image, and then find it in the machine's cache.
func SpareImageUpload(t *testing.T, s3 string) {
	t.Helper()
	id := images.IDOfRootFS(os.Getenv("CELLBLOCK_TEST_ROOTFS"))
	if err := OpenBucket(t, s3).Put(t.Context(), "images/v1/content/"+id, strings.NewReader("unread")); err != nil {
		t.Fatal(err)
	}
}
