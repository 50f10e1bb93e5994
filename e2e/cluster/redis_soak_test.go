//go:build soak

package cluster_test

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/cellblock/cellblock/e2e/harness"
	"github.com/cellblock/cellblock/e2e/harness/clustertest"
)

// acl is the one that docs/guides/cluster.md gives.
const acl = "~cellblock:* +@read +@write +@scripting +@transaction +@connection -@dangerous +info"

// startRedis runs one server, and returns its URL and a function that kills and restarts it.
func startRedis(t *testing.T) (url string, restartAfter func(outage func())) {
	t.Helper()
	port := clustertest.FreePorts(t, serverHost, 1)[0]
	command := []string{"redis-server", "--bind", serverHost, "--port", port, "--protected-mode", "no", "--dir", t.TempDir(), "--appendonly", "yes", "--save", ""}
	_, kill := clustertest.Daemon(t, command...)
	url = "redis://" + net.JoinHostPort(serverHost, port)
	awaitRedis(t, &redis.Options{Addr: net.JoinHostPort(serverHost, port)})
	return url, func(outage func()) {
		kill()
		outage()
		_, kill = clustertest.Daemon(t, command...)
	}
}

func awaitRedis(t *testing.T, options *redis.Options) *redis.Client {
	t.Helper()
	client := redis.NewClient(options)
	t.Cleanup(func() { _ = client.Close() })
	harness.Eventually(t, "Redis answers", func() bool { return client.Ping(t.Context()).Err() == nil })
	return client
}

// A watchedRedis is a master, two replicas and three sentinels, all behind TLS and passwords.
type watchedRedis struct {
	url        string
	replicas   []*redis.Client
	killMaster func()
}

func startSentinels(t *testing.T) *watchedRedis {
	t.Helper()
	dir, ports := t.TempDir(), clustertest.FreePorts(t, serverHost, 6)
	certificate, key := filepath.Join(dir, "certificate.pem"), filepath.Join(dir, "key.pem")
	if out, err := exec.Command("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-subj", "/CN=redis",
		"-addext", "subjectAltName=IP:"+serverHost, "-out", certificate, "-keyout", key).CombinedOutput(); err != nil {
		t.Fatalf("openssl: %v: %s", err, out)
	}
	t.Setenv("SSL_CERT_FILE", certificate)
	pem, _ := os.ReadFile(certificate)
	trusted := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: serverHost}
	trusted.RootCAs.AppendCertsFromPEM(pem)
	start := func(port, settings string, args ...string) (*redis.Client, func()) {
		file := filepath.Join(dir, port+".conf")
		settings = fmt.Sprintf("bind %s\nport 0\ntls-port %s\ntls-cert-file %s\ntls-key-file %s\ntls-ca-cert-file %[3]s\ntls-auth-clients no\ntls-replication yes\nrequirepass admin\n%[5]s",
			serverHost, port, certificate, key, settings)
		if err := os.WriteFile(file, []byte(settings), 0o600); err != nil {
			t.Fatal(err)
		}
		_, kill := clustertest.Daemon(t, append([]string{"redis-server", file}, args...)...)
		return awaitRedis(t, &redis.Options{Addr: net.JoinHostPort(serverHost, port), Password: "admin", TLSConfig: trusted}), kill
	}
	const data = "save \"\"\nrepl-diskless-sync-delay 0\nmasterauth admin\nuser cellblock on >p@ss " + acl + "\n"
	w := &watchedRedis{}
	_, w.killMaster = start(ports[0], data)
	for _, port := range ports[1:3] {
		replica, _ := start(port, data+"replica-announce-ip "+serverHost+"\nreplicaof "+serverHost+" "+ports[0])
		w.replicas = append(w.replicas, replica)
		harness.Eventually(t, "a replica is in step", func() bool {
			return strings.Contains(replica.Info(t.Context(), "replication").Val(), "master_link_status:up")
		})
	}
	var sentinels []string
	for _, port := range ports[3:] {
		start(port, fmt.Sprintf("sentinel announce-ip %[1]s\nsentinel monitor main %[1]s %s 2\nsentinel auth-pass main admin\nsentinel down-after-milliseconds main 6000\nsentinel failover-timeout main 10000", serverHost, ports[0]), "--sentinel")
		sentinels = append(sentinels, net.JoinHostPort(serverHost, port))
	}
	w.url = "rediss+sentinel://cellblock:p%40ss@" + strings.Join(sentinels, ",") + "/main?sentinel_password=admin"
	return w
}

// stopReplicating makes the next failover forget all that is written from now on.
func (w *watchedRedis) stopReplicating(t *testing.T) (resume func()) {
	t.Helper()
	set := func(password string) {
		for _, replica := range w.replicas {
			if err := replica.ConfigSet(t.Context(), "masterauth", password).Err(); err != nil {
				t.Fatal(err)
			}
			replica.ClientKillByFilter(t.Context(), "TYPE", "master")
		}
	}
	set("wrong")
	return func() { set("admin") }
}
