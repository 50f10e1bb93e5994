package redisstore

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/cellblock/cellblock/internal/redistest"
)

func TestMalformedURLsKeepTheirPassword(t *testing.T) {
	for _, address := range []string{
		"", "hunter2@host", "http://:hunter2@host", "redis::hunter2@host", "redis://:hunter2%zz@host", "redis://:hunter2@host/x",
		"redis://user:12#hunter2@host", "redis://:12/hunter2@host", "redis://:12?hunter2@host", "redis://host?hunter2=1",
	} {
		if _, err := parseURL(address); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gives %v", address, err)
		}
	}
	if options, err := parseURL("rediss://u:a%23b@host:1/2"); err != nil || options.Password != "a#b" || options.DB != 2 {
		t.Errorf("a sound URL gives %+v, %v", options, err)
	}
}

func TestOpenNamesTheCause(t *testing.T) {
	server := redistest.Start(t, "--requirepass", "hunter2")
	refused := func(password, want string) {
		t.Helper()
		_, err := Open(t.Context(), "unix://:"+password+"@"+server.Socket())
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), password) {
			t.Fatalf("got %v, want an error with %q", err, want)
		}
	}
	refused("hunter3", "WRONGPASS")
	store, err := Open(t.Context(), "unix://:hunter2@"+server.Socket())
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = store.Close() }()
	store.client.Set(t.Context(), prefix+"version", "2", 0)
	refused("hunter2", `version "2"`)
	server.Stop()
	refused("hunter2", "connection refused")
}

func TestSentinelURLs(t *testing.T) {
	o, err := parseSentinelURL(sentinelURL.FindStringSubmatch("REDISS+Sentinel://u:p%40ss@a,b:1,[::1]/main/2?sentinel_password=s&read_timeout=2s"))
	if err != nil {
		t.Fatal(err)
	}
	got := fmt.Sprint(o.SentinelAddrs, o.MasterName, o.DB, o.Username, o.Password, o.SentinelPassword, o.ReadTimeout, o.TLSConfig != nil)
	if want := fmt.Sprint([]string{"a:26379", "b:1", "[::1]:26379"}, "main", 2, "u", "p@ss", "s", 2*time.Second, true); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	for _, address := range []string{"redis+sentinel://a", "redis+sentinel://a,,b/main", "redis+sentinel://:hunter2/x@a/main", "redis+sentinel://a/main?hunter2=1"} {
		if _, _, err := connect(address); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", address, err)
		}
	}
}
