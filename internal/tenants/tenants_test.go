package tenants

import (
	"encoding/hex"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

func open(t *testing.T, dir, operatorToken string) *Registry {
	t.Helper()
	r, err := Open(dir, operatorToken, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = r.Close() })
	return r
}

func create(t *testing.T, r *Registry, name string, scope Scope, lifetime time.Duration) (Grant, string) {
	t.Helper()
	_, secret, err := Create(r.dir, " Acme ", name, scope, lifetime)
	if err != nil {
		t.Fatal(err)
	}
	grant, err := r.Check(secret)
	if err != nil || grant.Tenant != "acme" || grant.Scope != scope {
		t.Fatalf("a new token gives %+v, %v", grant, err)
	}
	return grant, secret
}

func endOf(t *testing.T, grant Grant) error {
	t.Helper()
	ended := make(chan error, 2)
	defer grant.OnEnd(func(why error) { ended <- why })()
	select {
	case why := <-ended:
		return why
	case <-time.After(time.Minute):
		return nil
	}
}

func TestScopes(t *testing.T) {
	for scope, want := range map[Scope]string{
		Read: "read", Execute: "read execute", Manage: "read execute manage", Operator: "read execute manage operator monitor",
		Monitor: "monitor", "": "", "future": "",
	} {
		var covered []string
		for _, needed := range []Scope{Read, Execute, Manage, Operator, Monitor, "", "future"} {
			if scope.Covers(needed) {
				covered = append(covered, string(needed))
			}
		}
		if got := strings.Join(covered, " "); got != want || (want == "" && covered != nil) {
			t.Errorf("%q covers %q, want %q", scope, covered, want)
		}
	}
}

func TestTokensMadeAtOnceAreAllKeptAndOnlyAsHashes(t *testing.T) {
	r, secrets := open(t, t.TempDir(), ""), make([]string, 12)
	var making sync.WaitGroup
	for i := range secrets {
		making.Go(func() { _, secrets[i], _ = Create(r.dir, "acme", "", Read, 0) })
	}
	making.Wait()
	stored, _ := os.ReadFile(filepath.Join(r.dir, fileName))
	for _, secret := range secrets {
		if _, err := r.Check(secret); err != nil || strings.Contains(string(stored), secret) {
			t.Errorf("a token is refused (%v) or stored", err)
		}
		if _, err := r.Check(hashOf(secret)); !errors.Is(err, ErrUnknown) {
			t.Errorf("a hash works as a token: %v", err)
		}
	}
	if _, err := r.Check(""); !errors.Is(err, ErrUnknown) {
		t.Errorf("the empty token: %v", err)
	}
}

func TestBadNamesAreRefused(t *testing.T) {
	r := open(t, t.TempDir(), "")
	create(t, r, "taken", Read, 0)
	for _, names := range [][2]string{{"", "a"}, {"../b", "a"}, {"a", "b/session"}, {"a", "operator"}, {"a", "TAKEN"}, {strings.Repeat("a", 64), ""}} {
		if _, _, err := Create(r.dir, names[0], names[1], Read, 0); err == nil {
			t.Errorf("%q were taken", names)
		}
	}
}

func TestASessionTokenNeverExceedsItsMaker(t *testing.T) {
	r := open(t, t.TempDir(), "")
	reader, _ := create(t, r, "reader", Read, time.Hour)
	if _, _, err := r.SessionToken(reader, "s", Execute, time.Minute); err == nil {
		t.Error("a reader made a token that executes")
	}
	if _, _, err := r.SessionToken(r.Operator(), "s", Manage, time.Minute); err == nil {
		t.Error("a session token manages")
	}
	secret, expires, err := r.SessionToken(reader, "s", Read, 48*time.Hour)
	if err != nil || expires.After(reader.Expires) {
		t.Fatalf("it expires at %v, its maker at %v: %v", expires, reader.Expires, err)
	}
	grant, err := open(t, r.dir, "").Check(secret) // as after a restart
	if err != nil || grant.OnlySession != "s" || grant.Scope != Read || grant.TokenName != "reader/session" {
		t.Fatalf("%+v, %v", grant, err)
	}
	if _, _, err := r.SessionToken(grant, "other", Read, time.Minute); err == nil {
		t.Error("it made a token for another session")
	}
	raw, _ := hex.DecodeString(secret)
	for bit := range 8 * len(raw) {
		raw[bit/8] ^= 1 << (bit % 8)
		_, changedErr := r.Check(hex.EncodeToString(raw))
		raw[bit/8] ^= 1 << (bit % 8)
		if _, cutErr := r.Check(secret[:bit/4]); !errors.Is(changedErr, ErrUnknown) || !errors.Is(cutErr, ErrUnknown) {
			t.Fatalf("at bit %d: %v, %v", bit, changedErr, cutErr)
		}
	}
	if err := Revoke(r.dir, "Reader"); err != nil {
		t.Fatal(err)
	}
	if why := endOf(t, grant); !errors.Is(why, ErrRevoked) {
		t.Errorf("after its maker's end: %v", why)
	}
}

func TestExpiry(t *testing.T) {
	r := open(t, t.TempDir(), "")
	_, secret, _ := Create(r.dir, "acme", "", Read, time.Nanosecond)
	if _, err := r.Check(secret); !errors.Is(err, ErrExpired) {
		t.Errorf("an expired token: %v", err)
	}
	grant := r.Operator()
	grant.Expires = time.Now().Add(10 * time.Millisecond)
	if why := endOf(t, grant); !errors.Is(why, ErrExpired) {
		t.Errorf("the end: %v", why)
	}
}

func TestANewOperatorTokenEndsTheOldOnesSessionTokens(t *testing.T) {
	r := open(t, t.TempDir(), "old")
	secret, _, _ := r.SessionToken(r.Operator(), "s", Execute, time.Hour)
	_, sameErr := open(t, r.dir, "old").Check(secret)
	if _, newErr := open(t, r.dir, "new").Check(secret); sameErr != nil || !errors.Is(newErr, ErrUnknown) {
		t.Errorf("with the same token: %v; with a new one: %v", sameErr, newErr)
	}
}

func TestAnUnreadableFileChangesNothing(t *testing.T) {
	r := open(t, t.TempDir(), "")
	_, secret := create(t, r, "a", Read, 0)
	for content, want := range map[string]string{`{"version": 2, "tokens": 1}`: "newer Cellblock", `{"vers`: "damaged", `{"tokens": [{}]}`: "bad tenant"} {
		if err := os.WriteFile(filepath.Join(r.dir, fileName), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		_, _, createErr := Create(r.dir, "acme", "", Read, 0)
		for _, err := range []error{createErr, r.reload(), r.Failure()} {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: %v", content, err)
			}
		}
		if _, err := r.Check(secret); err != nil {
			t.Errorf("%s: the old token: %v", content, err)
		}
	}
}

func TestThrottle(t *testing.T) {
	throttle, now := NewThrottle(func(tenant string) float64 { return map[string]float64{"a": 5, "b": 5}[tenant] }), time.Now()
	admitted := map[string]int{}
	for range 100 {
		for _, tenant := range []string{"a", "b", "free"} {
			if wait, _ := throttle.Admit(tenant, now); wait == 0 {
				admitted[tenant]++
			}
		}
	}
	wait, _ := throttle.Admit("a", now)
	if later, _ := throttle.Admit("a", now.Add(wait)); admitted["a"] != 10 || admitted["b"] != 10 || admitted["free"] != 100 || wait != 200*time.Millisecond || later != 0 {
		t.Errorf("admitted %v; then a wait of %v, and then of %v", admitted, wait, later)
	}
}
