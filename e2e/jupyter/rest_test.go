package jupyter_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/google/uuid"
	"github.com/gorilla/websocket"

	"github.com/cellblock/cellblock/e2e/harness"
)

var jupyterTime = regexp.MustCompile(`^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z$`)

func TestKernelLifeCycle(t *testing.T) {
	g := harness.Shared(t)
	created := g.Call(t, "POST", "/api/kernels", object{"name": "python3", "env": object{
		"KERNEL_GREETING": "héllo $HOME", "KERNEL_NUMBER": 40, "KERNEL_WORKING_DIR": "/home/someone/notebooks",
	}}).Expect(201)
	model := created.Object()
	id := g.Own(t, model["id"].(string))
	if uuid.Validate(id) != nil || created.Header.Get("Location") != "/api/kernels/"+id || !jupyterTime.MatchString(model["last_activity"].(string)) {
		t.Fatalf("model %v at %s", model, created.Header.Get("Location"))
	}
	socket := g.Connect(t, id)
	const environment = "import os; os.environ['KERNEL_GREETING'], os.environ['KERNEL_NUMBER'], os.getcwd()"
	socket.Expect("x = 1; "+environment, "('héllo $HOME', '40', '/workspace')")
	g.Call(t, "GET", "/api/kernels/"+id, nil).Expect(200, `"execution_state":"idle"`, `"connections":1`, `"name":"python3"`)
	g.Call(t, "GET", "/api/kernels", nil).Expect(200, id)
	status := g.Call(t, "GET", "/api/status", nil).Expect(200).Object()
	if !jupyterTime.MatchString(status["started"].(string)) || status["kernels"].(float64) < 1 || status["connections"].(float64) < 1 {
		t.Fatalf("status %v", status)
	}

	g.Call(t, "POST", "/api/kernels/"+id+"/restart", nil).Expect(200, id)
	socket.Expect("'x' in dir(), get_ipython().execution_count <= 2", "(False, True)")
	socket.Expect(environment, "('héllo $HOME', '40', '/workspace')")

	g.Call(t, "DELETE", "/api/kernels/"+id, nil).Expect(204)
	socket.Until(func(m harness.Message) bool { return m.Content["execution_state"] == "dead" })
	if _, err := socket.TryRead(); !websocket.IsCloseError(err, websocket.CloseNormalClosure) {
		t.Fatalf("after the delete: %v", err)
	}
	g.Call(t, "GET", "/api/kernels/"+id, nil).Expect(404, id)
}

func TestRestartKeepsFilesAndInstalledPackages(t *testing.T) {
	g, id, socket := harness.Open(t)
	socket.Run(`import zipfile
with zipfile.ZipFile("tiny-1.0-py3-none-any.whl", "w") as z:
    z.writestr("tiny.py", "ANSWER = 42")
    z.writestr("tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
    z.writestr("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    z.writestr("tiny-1.0.dist-info/RECORD", "")
import subprocess; child = subprocess.Popen(["sleep", "1000"])
%pip install -q tiny-1.0-py3-none-any.whl`)
	socket.Expect("import tiny; tiny.ANSWER", "42")
	running := socket.Execute("import time; print(flush=True); time.sleep(1000)")
	socket.UntilType("stream")
	g.Call(t, "POST", "/api/kernels/"+id+"/restart", nil).Expect(200)
	harness.Contains(t, socket.Await(running).Error, "KernelRestarted")
	socket.Expect("import os, tiny; 'child' in dir(), tiny.ANSWER, os.system('pgrep -x sleep') != 0", "(False, 42, True)")

	g.Call(t, "POST", "/v1/sessions/"+id+"/reset", nil).Expect(200)
	socket.Expect("import os; os.listdir()", "[]")
}

func TestKernelspecs(t *testing.T) {
	g := harness.Shared(t)
	g.Call(t, "GET", "/api", nil).Expect(200, `"version"`)
	all := g.Call(t, "GET", "/api/kernelspecs?user=ada", nil).Expect(200, `"default":"python3"`).Object()
	spec := all["kernelspecs"].(object)["python3"].(object)
	if inner := spec["spec"].(object); inner["language"] != "python" || inner["metadata"].(object)["debugger"] != true {
		t.Fatalf("spec %v", spec)
	}
	logo := g.Call(t, "GET", spec["resources"].(object)["logo-64x64"].(string), nil).Expect(200, "PNG")
	if logo.Header.Get("Content-Type") != "image/png" {
		t.Fatalf("the logo is %s", logo.Header.Get("Content-Type"))
	}
	for _, path := range []string{"/api/kernelspecs/python3", "/api/kernelspecs/Python3", "/api/kernelspecs?user=ada/python3"} {
		if got := g.Call(t, "GET", path, nil).Expect(200).Object()["name"]; got != "python3" {
			t.Errorf("%s gave %v", path, got)
		}
	}
	g.Call(t, "GET", "/kernelspecs/python3/..%2Frootfs.erofs", nil).Expect(404)
}

func TestBadRequestsNameTheirCause(t *testing.T) {
	g, unknown := harness.Shared(t), uuid.NewString()
	for _, c := range []struct {
		method, path string
		body         any
		status       int
		says         string
	}{
		{"POST", "/api/kernels", `{"name": "cobol"}`, 404, "this gateway has python3"},
		{"POST", "/api/kernels", `{"name": `, 400, "JSON"},
		{"POST", "/api/kernels", `[]`, 400, "must be a JSON object"},
		{"POST", "/api/kernels", `{"env": {"A=B": "1"}}`, 400, "A=B"},
		{"POST", "/api/kernels", `{"env": {"A": {}}}`, 400, "must be a string"},
		{"POST", "/api/kernels", strings.Repeat(" ", 1<<20+1), 413, "limit"},
		{"GET", "/api/kernelspecs/cobol", nil, 404, "cobol"},
		{"GET", "/api/kernels/" + unknown, nil, 404, unknown},
		{"POST", "/api/kernels/nonsense/restart", nil, 404, "nonsense"},
		{"PUT", "/api/kernels", nil, 405, "GET or POST"},
		{"GET", "/api/nothing", nil, 404, "no route"},
		{"POST", "/api/sessions", `{"path": "a.ipynb", "kernel": {"name": "cobol"}}`, 501, "cobol"},
		{"POST", "/api/sessions", `{}`, 400, "path"},
		{"POST", "/v1/sessions", `{"imgae": "python3"}`, 400, "imgae"},
		{"POST", "/v1/sessions", `{"limits": {"cpus": 4096}}`, 400, "cpus can be at most"},
		{"POST", "/v1/sessions", `{"cwd": "/usr/nope"}`, 400, "working directory"},
	} {
		if got := g.Call(t, c.method, c.path, c.body).Expect(c.status, c.says).Object(); got["reason"] != http.StatusText(c.status) {
			t.Errorf("%s %s: reason %v", c.method, c.path, got["reason"])
		}
	}
	if _, err := g.TryDial(t, unknown, ""); err == nil || !strings.Contains(err.Error(), "404") {
		t.Fatalf("a socket to an unknown kernel: %v", err)
	}
}

func TestSloppyStarts(t *testing.T) {
	g := harness.Shared(t)
	for _, c := range []struct {
		path string
		body any
		dir  string
	}{
		{"//api//kernels/?token=" + harness.Token, nil, "'/workspace'"},
		{"/api/kernels?token=" + harness.Token, "\uFEFF{\"name\": \"python\", \"path\": null}\r\n", "'/workspace'"},
		{"/api/kernels?token=" + harness.Token, `{"name": null, "path": "../a b/n.ipynb"}`, "'/workspace/a b'"},
	} {
		created := g.Call(t, "POST", c.path, c.body, "Authorization", "", "Content-Type", "application/x-www-form-urlencoded").Expect(201)
		g.Connect(t, g.Own(t, created.Object()["id"].(string))).Expect("import os; os.getcwd()", c.dir)
	}
}

func TestJupyterSessions(t *testing.T) {
	g := harness.Shared(t)
	body := object{"path": "reports/q3.ipynb", "type": "notebook", "name": "q3", "kernel": object{"name": "python3"}}
	var opened [3]harness.Response
	var group sync.WaitGroup
	for i := range opened {
		group.Go(func() { opened[i], _ = g.Try(t, "POST", "/api/sessions", body) })
	}
	group.Wait()
	first := opened[0].Expect(201).Object()
	path, kernel := "/api/sessions/"+first["id"].(string), g.Own(t, first["kernel"].(object)["id"].(string))
	opened[1].Expect(201, kernel)
	opened[2].Expect(201, kernel)
	g.Connect(t, kernel).Expect("import os; os.getcwd()", "'/workspace/reports'")

	g.Call(t, "PATCH", path, object{"path": "q4.ipynb"}).Expect(200, `"path":"q4.ipynb"`, `"name":"q3"`, kernel)
	console := g.Call(t, "POST", "/api/sessions", object{"path": "console-1", "type": "console", "kernel": object{"id": kernel}}).Expect(201, kernel).Object()
	g.Call(t, "GET", "/api/sessions", nil).Expect(200, "q4.ipynb", "console-1")
	g.Call(t, "DELETE", "/api/sessions/"+console["id"].(string), nil).Expect(204)
	g.Call(t, "GET", path, nil).Expect(200, kernel)

	replacement := g.Call(t, "PATCH", path, object{"kernel": object{"name": "python3"}}).Expect(200).Object()["kernel"].(object)["id"].(string)
	g.Call(t, "GET", "/api/kernels/"+kernel, nil).Expect(404)
	g.Call(t, "DELETE", path, nil).Expect(204)
	g.Call(t, "GET", path, nil).Expect(404)
	g.Call(t, "GET", "/api/kernels/"+replacement, nil).Expect(404)
}

func TestTokensAndOrigins(t *testing.T) {
	g, id, _ := harness.Open(t)
	for authorization, status := range map[string]int{
		"token " + harness.Token: 200, "Bearer " + harness.Token: 200, "TOKEN  " + harness.Token: 200,
		"": 401, "token wrong": 401, "token": 401, "Basic " + harness.Token: 401,
	} {
		g.Call(t, "GET", "/api/kernels", nil, "Authorization", authorization).Expect(status)
	}
	g.Call(t, "OPTIONS", "/api/kernels", nil, "Authorization", "").Expect(204)
	g.Call(t, "GET", "/api/kernels", nil, "Origin", "https://elsewhere.example").Expect(403, "--allow-origin")
	for want, headers := range map[string][]string{"401": {"Authorization", ""}, "403": {"Origin", "https://elsewhere.example"}} {
		if _, err := g.TryDial(t, id, "", headers...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("a socket with %v: %v", headers, err)
		}
	}
	g.Dial(t, id, "token="+harness.Token, "Authorization", "", "Origin", g.URL).Expect("1+1", "2")
}

func TestBaseURLAndCORSWithoutAToken(t *testing.T) {
	g := harness.New(t, "--base-url", "HTTP-gate/http/", "--allow-origin", "https://app.example", "--no-token")
	g.Env = []string{"CELLBLOCK_TOKEN="}
	g.Run(t)
	created := g.Call(t, "POST", "/api/kernels", nil, "Authorization", "", "Origin", "https://app.example").Expect(201)
	id := created.Object()["id"].(string)
	if created.Header.Get("Location") != "/HTTP-gate/http/api/kernels/"+id || created.Header.Get("Access-Control-Allow-Origin") != "https://app.example" {
		t.Fatalf("headers %v", created.Header)
	}
	preflight := g.Call(t, "OPTIONS", "/api/kernels", nil, "Origin", "https://app.example", "Access-Control-Request-Headers", "x-xsrftoken").Expect(204)
	harness.Contains(t, preflight.Header.Get("Access-Control-Allow-Headers"), "x-xsrftoken", "Authorization")
	g.Call(t, "GET", "/api/kernelspecs", nil).Expect(200, `"/HTTP-gate/http/kernelspecs/python3/logo-64x64.png"`)

	root := strings.TrimSuffix(g.URL, "/HTTP-gate/http")
	g.URL = root + "/ws-gate/ws" // as Jupyter Server spells it for its sockets
	g.Dial(t, id, "", "Authorization", "").Expect("1+1", "2")
	if _, err := g.TryDial(t, id, "", "Host", "rebound.example"); err == nil || !strings.Contains(err.Error(), "403") {
		t.Fatalf("under another name: %v", err)
	}
	g.URL = root
	g.Call(t, "GET", "/api/kernels", nil).Expect(404, "/HTTP-gate/http/")
}

func TestTLS(t *testing.T) {
	donor := httptest.NewTLSServer(nil) // for a certificate that is good for 127.0.0.1
	defer donor.Close()
	key, err := x509.MarshalPKCS8PrivateKey(donor.TLS.Certificates[0].PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	file := filepath.Join(t.TempDir(), "both.pem")
	both := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: donor.Certificate().Raw}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	if err := os.WriteFile(file, both, 0o600); err != nil {
		t.Fatal(err)
	}
	g := harness.Start(t, "--tls-cert", file, "--tls-key", file)
	response, err := donor.Client().Post(g.URL+"/api/kernels?token="+harness.Token, "", nil)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	roots := x509.NewCertPool()
	roots.AddCert(donor.Certificate())
	dialer := websocket.Dialer{TLSClientConfig: &tls.Config{RootCAs: roots}}
	conn, upgraded, err := dialer.Dial("ws"+strings.TrimPrefix(g.URL, "http")+response.Header.Get("Location")+"/channels?token="+harness.Token, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer upgraded.Body.Close()
	defer conn.Close()
	if err := conn.WriteJSON(harness.Request("shell", "execute_request", object{"code": "6*7"})); err != nil {
		t.Fatal(err)
	}
	for m := (harness.Message{}); m.Type() != "execute_result"; {
		if err := conn.ReadJSON(&m); err != nil || upgraded.StatusCode != 101 || !strings.HasPrefix(g.URL, "https") {
			t.Fatal(err, g.URL)
		}
	}
}
