package tenants_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/cellblock/cellblock/e2e/harness"
	"github.com/cellblock/cellblock/internal/audit"
)

const config = `
[profiles.small]
allow = ["one.example", "two.example"]

[tenants.default]
sessions = 1
profiles = ["small"]

[tenants.hasty]
request_rate = 0.01

[tenants.roomy]
sessions = 0
memory = "8GiB" # two sessions' limits
`

func TestQuotasAndTheAuditLog(t *testing.T) {
	logPath := writeFile(t, "audit.log", "")
	g := harness.New(t, "--config", writeFile(t, "cellblock.toml", config), "--audit-log", logPath, "--log-level", "debug")
	acme := newCaller(t, g, "acme", "--name", "acme-ci") // before the gateway has ever run
	g.Run(t)

	if listed := acme.call("GET", "/v1/profiles", nil).Expect(200, `"name":"small","default":true`, "one.example").Object()["profiles"].([]any); len(listed) != 1 {
		t.Errorf("the tenant is offered %v", listed)
	}
	acme.call("POST", "/v1/sessions", object{"profile": "default"}).Expect(400, "no profile")
	acme.call("POST", "/v1/sessions", object{"network": object{"allow": []string{"three.example"}}}).Expect(400, "narrowed")
	id, path := acme.session(object{"network": object{"allow": []string{"one.example"}}})
	acme.call("GET", path, nil).Expect(200, `"profile":"small"`, `"network":{"allow":["one.example"]}`)
	acme.call("PATCH", path, object{"network": object{}, "limits": object{"execution_seconds": 60}}).Expect(200, `"network":{}`, `"execution_seconds":60`)
	acme.call("PATCH", path, object{"network": object{"allow": []string{"one.example"}}}).Expect(400, "narrowed")
	acme.call("PATCH", path, object{"limits": object{"execution_seconds": 61}}).Expect(400, "narrowed")

	hasty, roomy := newCaller(t, g, "hasty"), newCaller(t, g, "roomy")
	hasty.call("GET", "/v1/profiles", nil).Expect(200, `"name":"small","default":true`) // from [tenants.default]
	_, asleep := roomy.session(nil)
	roomy.call("POST", asleep+"/hibernate", nil).Expect(200)
	roomy.session(nil)
	roomy.session(nil)
	roomy.call("POST", asleep+"/execute", object{"code": "1"}).Expect(429, "memory quota", `"final":true`)
	for _, refusal := range []harness.Response{
		acme.call("POST", "/v1/sessions", nil).Expect(429, "quota"),
		acme.call("POST", path+"/fork", nil).Expect(429, "quota"),
		roomy.call("POST", "/api/kernels", nil).Expect(429, "memory quota"),
		hasty.call("GET", "/v1/sessions", nil).Expect(429, "0.01 requests a second"),
	} {
		if seconds, _ := strconv.Atoi(refusal.Header.Get("Retry-After")); seconds < 1 {
			t.Errorf("no Retry-After with: %s", refusal.Body)
		}
	}

	browser := acme.forSession(path, nil)
	acme.run(path, "x = 1")
	g.Dial(t, id, "token="+browser.token, "Authorization", "").Expect("x + 1", "2")
	acme.call("POST", path+"/notebook", `{"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": [{"cell_type": "code", "source": "x + 2", "metadata": {}}]}`).Expect(200)
	acme.call("PUT", path+"/files?path=a.txt", "hello").Expect(200)
	acme.call("GET", path+"/files?path=a.txt", nil, "Range", "bytes=1-3").Expect(206)
	acme.call("GET", path+"/files?path=missing", nil).Expect(404)
	archive := acme.call("GET", path+"/files/archive", nil).Expect(200).Body
	acme.call("PUT", path+"/files/archive?path=copy", archive).Expect(200)
	acme.call("POST", path+"/commands", object{"command": "PASSWORD=hunter2 true; exit 3"}).Expect(200)
	awaitTerminal := acme.webSocket(path + "/terminal")
	if err := awaitTerminal(); err != nil {
		t.Fatal(err)
	}
	acme.call("PUT", "/api/contents/b.txt", object{"format": "base64", "content": "aGVsbG8h"}).Expect(201)
	acme.call("GET", "/api/contents/b.txt", nil).Expect(200)
	acme.call("GET", "/files/b.txt?content=0", nil, "Range", "bytes=1-2").Expect(206)
	acme.call("POST", "/api/contents", object{"type": "notebook"}).Expect(201)
	acme.call("POST", "/api/contents", object{"copy_from": "b.txt"}).Expect(201)
	acme.call("PATCH", "/api/contents/b.txt", object{"path": "c.txt"}).Expect(200)
	acme.call("DELETE", "/api/contents/c.txt", nil).Expect(204)
	acme.call("DELETE", path+"/history/1", nil).Expect(204)
	browser.call("GET", "/v1/sessions?token="+browser.token, nil).Expect(403)
	wrong := caller{t, g, acme.token + "0"}
	wrong.call("GET", "/v1/sessions/"+wrong.token+"?token="+wrong.token, nil).Expect(401)
	g.Stop(t)

	raw, err := os.ReadFile(logPath)
	if err != nil {
		t.Fatal(err)
	}
	var events []audit.Event
	for line := range strings.Lines(string(raw)) {
		events = append(events, audit.Event{})
		if err := json.Unmarshal([]byte(line), &events[len(events)-1]); err != nil {
			t.Fatal(err)
		}
	}
	byAcme := `"session":"` + id + `","tenant":"acme","token":"acme-ci"`
	for _, parts := range [][]string{
		{`"type":"session"`, byAcme},
		{`"type":"execution"`, byAcme, audit.HashCode("x = 1")},
		{`"type":"execution"`, `"token":"acme-ci/session"`, audit.HashCode("x + 1")},
		{`"type":"execution"`, byAcme, audit.HashCode("x + 2")},
		{`"type":"file"`, byAcme, `"action":"upload"`, `"path":"a.txt"`, `"bytes":5`, `"outcome":"ok"`},
		{`"type":"file"`, byAcme, `"action":"download"`, `"bytes":3`},
		{`"type":"file"`, byAcme, `"path":"missing"`, `"outcome":"failed"`},
		{`"type":"file"`, byAcme, `"action":"download_archive"`, fmt.Sprintf(`"bytes":%d`, len(archive))},
		{`"type":"file"`, byAcme, `"action":"upload_archive"`, `"path":"copy"`},
		{`"action":"upload","name":"default"`, `"path":"b.txt","bytes":6,`},
		{`"action":"download","name":"default"`, `"path":"b.txt","bytes":6,`},
		{`"action":"download","name":"default"`, `"path":"b.txt","bytes":2,`},
		{`"action":"create","name":"default"`, `"path":"Untitled.ipynb"`},
		{`"action":"copy","name":"default"`, `"path":"b.txt"`, `"detail":"b-Copy1.txt"`},
		{`"action":"move","name":"default"`, `"path":"b.txt"`, `"detail":"c.txt"`},
		{`"action":"remove","name":"default"`, `"path":"c.txt"`},
		{`"type":"command"`, byAcme, `"action":"start"`, audit.HashCode("PASSWORD=hunter2 true; exit 3")},
		{`"type":"command"`, byAcme, `"action":"end"`, `"outcome":"exit 3"`},
		{`"type":"command"`, byAcme, `"action":"terminal"`},
		{`"type":"erasure"`, byAcme, `"execution":1`},
		{`"type":"refused"`, `"token":"acme-ci/session"`, `"action":"GET /v1/sessions"`, `"outcome":"403"`},
		{`"type":"refused"`, `"action":"GET /v1/sessions/{id}"`, `"outcome":"401"`, `"address":"127.0.0.1:`},
		{`"type":"refused"`, `"tenant":"hasty"`, `"outcome":"429"`},
	} {
		if !slices.ContainsFunc(strings.Split(string(raw), "\n"), func(line string) bool {
			return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) })
		}) {
			t.Errorf("no record has %s", parts)
		}
	}
	lacks(t, "a log", string(raw)+g.Log(), acme.token, browser.token, harness.Token, "hunter2")

	report, err := cellblock(t, "audit", "verify", logPath)
	if err != nil || !strings.Contains(report, fmt.Sprintf("Records 1 to %d are intact", len(events))) {
		t.Fatalf("%v: %s", err, report)
	}
	head, lines := strings.Fields(report)[len(strings.Fields(report))-1], slices.Collect(strings.Lines(string(raw)))
	for want, content := range map[string]string{
		"line ": strings.Replace(string(raw), "a.txt", "b.txt", 1), "cut short": strings.Join(lines[:len(lines)-1], ""),
	} {
		if out, err := cellblock(t, "audit", "verify", "--head", head, writeFile(t, "changed.log", content)); err == nil || !strings.Contains(out, want) {
			t.Errorf("a changed log gives %v: %s", err, out)
		}
	}
}

func TestBadQuotasAreRefused(t *testing.T) {
	for content, want := range map[string]string{
		"[tenants.a]\nsesions = 1": `did you mean "sessions"`, "[tenants.Acme]\nsessions = 1": `"acme"`,
		"[tenants.a]\nprofiles = ['nope']": `no profile named "nope"`, "[tenants.a]\nrequest_rate = -1.0": "0 for no limit",
	} {
		// The address is bad too, so that no gateway starts if the file is taken.
		out, err := cellblock(t, "serve", "--listen", "127.0.0.1:none", "--data-dir", t.TempDir(), "--config", writeFile(t, "c.toml", content))
		if err == nil || !strings.Contains(out, want) {
			t.Errorf("%q: %v: %s", content, err, out)
		}
	}
}

func TestErasureLeavesNoCopy(t *testing.T) {
	const key = "sk-pasted-by-mistake"
	g := harness.Shared(t)
	c := newCaller(t, g, "careless")
	_, path := c.session(nil)
	c.run(path, "kept = 'harmless'; import ipywidgets; out = ipywidgets.Output(); out")
	code := fmt.Sprintf("key = %q; print(key)\nwith out: print(key)", key)
	execution := "/executions/" + c.run(path, code, "Idempotency-Key", "once").Expect(200, key).Object()["id"].(string)
	c.call("GET", path+"/variables", nil).Expect(200, key)
	c.call("GET", path+"/history/1", nil).Expect(200, key)
	c.call("POST", path+"/checkpoints", object{"name": "before"}).Expect(201)
	check := func(when string) {
		for _, route := range []string{"/history", "/history/2", execution, execution + "/events", "/variables", "/context", "/notebook"} {
			lacks(t, route+" "+when, c.call("GET", path+route, nil).Expect(200).Text(), key)
		}
		lacks(t, "a retry "+when, c.call("POST", path+"/execute", object{"code": code}, "Idempotency-Key", "once").Expect(200).Text(), key)
		c.call("GET", path+"/variables", nil).Expect(200, `"key"`, "harmless")
	}
	c.call("DELETE", path+"/history/2", nil).Expect(204)
	check("after the erasure")
	c.call("POST", path+"/rollback", object{"checkpoint": "before"}).Expect(200)
	check("after a rollback")
}

func TestAReplayHasTheSourcesProfileAndRecording(t *testing.T) {
	var requests atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, "answer ", requests.Add(1)) }))
	defer server.Close()
	profile := fmt.Sprintf("[profiles.online]\nallow = [%q]\nprivate = ['127.0.0.1']\nlifetime = '1h'", server.Listener.Addr())
	c := newCaller(t, harness.Start(t, "--config", writeFile(t, "cellblock.toml", profile)), "replaying")
	fetch := fmt.Sprintf("import urllib.request; urllib.request.urlopen(%q).read()", strings.Replace(server.URL, "127.0.0.1", "127.0.0.1.ip.cellblock", 1))

	_, path := c.session(object{"profile": "online", "record": true})
	c.call("GET", path, nil).Expect(200, `"recording":"record"`)
	c.run(path, fetch).Expect(200, "answer 1")
	c.call("POST", path+"/replay", nil).Expect(200, `"same":1`)
	c.call("POST", "/v1/execute", object{"code": fetch, "profile": "online"}).Expect(200, "answer 2") // so the replay made no request
}

func TestAlertsAndTheManualUseMetricsThatExist(t *testing.T) {
	g := harness.Shared(t)
	for _, path := range []string{"/healthz", "/readyz"} {
		g.Call(t, "GET", path, nil, "Authorization", "").Expect(200)
	}
	g.Call(t, "GET", "/v1/sessions/chosen-by-a-caller", nil).Expect(404)
	g.Call(t, "CHOSEN-BY-A-CALLER", "/chosen-by-a-caller", nil).Expect(404)
	monitor := newCaller(t, g, "prometheus", "--scope", "monitor")
	scraped := monitor.call("GET", "/metrics", nil).Expect(200, "\ncellblock_store_up 1", `code="404",route="GET /v1/sessions/{id}"`).Text()
	lacks(t, "a label", strings.ToLower(scraped), "chosen-by-a-caller")
	monitor.call("GET", "/v1/sessions", nil).Expect(403)

	var file struct {
		Groups []struct {
			Rules []struct{ Alert, Expr string }
		}
	}
	raw, err := os.ReadFile("../../deploy/alerts.yml")
	if err != nil || yaml.Unmarshal(raw, &file) != nil || len(file.Groups) == 0 || len(file.Groups[0].Rules) == 0 {
		t.Fatalf("the rules can't be read: %v", err)
	}
	// A metric's name has an underscore, and unlike a function's no parenthesis after it.
	names, routes := regexp.MustCompile(`\b[a-z]+_\w+\(?`), regexp.MustCompile(`[A-Z]+ /[^"|]*`)
	for _, group := range file.Groups {
		for _, rule := range group.Rules {
			for _, name := range names.FindAllString(rule.Expr, -1) {
				if !strings.HasSuffix(name, "(") && !strings.Contains(scraped, "\n"+name+" ") && !strings.Contains(scraped, "\n"+name+"{") {
					t.Errorf("%s uses %s, which is no metric", rule.Alert, name)
				}
			}
			for _, route := range routes.FindAllString(rule.Expr, -1) {
				harness.Contains(t, scraped, `route="`+route+`"`)
			}
		}
	}
	manual, err := os.ReadFile("../../docs/guides/monitoring.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, found := range regexp.MustCompile(`# TYPE (cellblock_\w+)`).FindAllStringSubmatch(scraped, -1) {
		harness.Contains(t, string(manual), "`"+found[1]+"`")
	}
}

func TestTheStorageQuotaStopsSavingButForAStop(t *testing.T) {
	g := harness.Start(t, "--on-stop=hibernate", "--config", writeFile(t, "cellblock.toml", "[tenants.acme]\nstorage = \"10MiB\"\n"))
	acme, other := newCaller(t, g, "acme"), newCaller(t, g, "other")
	_, path := acme.session(nil)
	acme.run(path, "import os; noise = os.urandom(20 << 20)")
	acme.call("POST", path+"/checkpoints", object{"name": "large"}).Expect(201)
	for _, refused := range []string{path + "/checkpoints", path + "/hibernate", "/v1/sessions"} {
		acme.call("POST", refused, nil).Expect(429, "storage quota is 10 MiB")
	}
	acme.run(path, "assert len(noise) == 20 << 20; last_word = 'unsaved'")
	g.Stop(t)
	g.Reboot(t)
	g.Args = append(g.Args, "--on-stop=keep")
	g.Run(t)
	acme.run(path, "assert last_word == 'unsaved'")
	other.session(nil)
	acme.call("DELETE", path, nil).Expect(204)
	acme.session(nil)
}
