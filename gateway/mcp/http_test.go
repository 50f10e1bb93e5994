package mcp

import (
	"crypto/sha256"
	"maps"
	"strconv"
	"testing"

	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/tenants"
)

func TestAFloodOfConnectionsEndsOnlyItsOwn(t *testing.T) {
	f, open, made := &face{remotes: map[string]*remote{}}, map[string]int{}, 0
	connect := func(name string, times int, scope tenants.Scope, onlySession string) {
		for range times {
			fresh := newRemote(web.Caller{Tenant: "acme", Scope: scope, OnlySession: onlySession}, [sha256.Size]byte{})
			fresh.connection = &connection{hangUp: func() { open[name]-- }}
			open[name]++
			made++
			f.add(strconv.Itoa(made), fresh)
		}
	}
	connect("manager", 1, tenants.Manage, "")
	connect("runner in a", 1, tenants.Execute, "a")
	connect("reader in b", 1, tenants.Read, "b")
	connect("reader in a", 2*maxInPool, tenants.Read, "a")
	connect("reader", 2*maxInPool, tenants.Read, "")
	want := map[string]int{"manager": 1, "runner in a": 1, "reader in b": 1, "reader in a": maxForSession, "reader": maxInPool}
	if !maps.Equal(open, want) {
		t.Errorf("the open connections are %v, want %v", open, want)
	}
}
