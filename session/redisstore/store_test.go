package redisstore

import (
	"strings"
	"testing"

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
