package limits_test

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gorilla/websocket"

	"github.com/cellblock/cellblock/e2e/harness"
	"github.com/cellblock/cellblock/session"
)

const mebibyte = 1 << 20

// metric is 0 if the gateway has none of that name.
func metric(t *testing.T, g *harness.Gateway, name string) int {
	found := regexp.MustCompile(`\n` + name + ` (\S+)`).FindStringSubmatch(g.Call(t, "GET", "/metrics", nil).Text() + "\n" + name + " 0")
	value, _ := strconv.ParseFloat(found[1], 64)
	return int(value)
}

// allocatesUnder counts garbage too, so its bounds are past what is held at any moment.
func allocatesUnder(t *testing.T, g *harness.Gateway, mebibytes int, what string, act func(t *testing.T)) {
	t.Run(what, func(t *testing.T) {
		before := metric(t, g, "go_memstats_alloc_bytes_total")
		act(t)
		if took := (metric(t, g, "go_memstats_alloc_bytes_total") - before) / mebibyte; took >= mebibytes {
			t.Errorf("the gateway allocated %d MiB, and may %d", took, mebibytes)
		}
	})
}

func zerosWithin(depth, zeros int) string {
	return strings.Repeat("[", depth) + strings.Repeat("0,", zeros) + "0" + strings.Repeat("]", depth)
}

func notebookWith(metadata string) string {
	return `{"nbformat":4,"nbformat_minor":5,"cells":[],"metadata":{"x":` + metadata + `}}`
}

// startRequest sends a request's head, and leaves the rest to the caller.
func startRequest(t *testing.T, g *harness.Gateway, line string, length int) net.Conn {
	conn, err := net.Dial("tcp", g.Address)
	if err == nil {
		t.Cleanup(func() { _ = conn.Close() })
		_ = conn.SetDeadline(time.Now().Add(harness.Patience))
		_, err = fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: localhost\r\nAuthorization: token %s\r\nContent-Length: %d\r\n\r\n", line, harness.Token, length)
	}
	if err != nil {
		t.Fatal(err)
	}
	return conn
}

// awaitHead gives a response's body unread.
func awaitHead(t *testing.T, conn net.Conn, status int) io.Reader {
	t.Helper()
	response, err := http.ReadResponse(bufio.NewReader(conn), nil) //nolint:bodyclose // its connection is closed
	if err != nil || response.StatusCode != status {
		t.Fatalf("got %v, %v, want %d", response, err, status)
	}
	return response.Body
}

func expectAnswer(t *testing.T, conn net.Conn, status int, text string) {
	t.Helper()
	body, _ := io.ReadAll(awaitHead(t, conn, status))
	harness.Contains(t, string(body), text)
}

// sendHalf begins a frame, with a mask of zeros, and never ends it.
func sendHalf(t *testing.T, socket *websocket.Conn, sent int) {
	head := binary.BigEndian.AppendUint64([]byte{0x82, 0xFF}, uint64(2*sent))
	if _, err := socket.NetConn().Write(append(head, make([]byte, 4+sent)...)); err != nil {
		t.Fatal(err)
	}
}

func TestLargeJSONTakesASmallMultipleOfItsSize(t *testing.T) {
	t.Parallel()
	g := harness.Start(t)
	id := g.Session(t, nil)
	path := "/v1/sessions/" + id
	run := func(code string) harness.Response {
		return g.Call(t, "POST", path+"/execute", harness.Object{"code": code, "max_output_bytes": 1024}).Expect(200, `"status":"ok"`)
	}
	allocatesUnder(t, g, 8, "a deep notebook is refused", func(t *testing.T) {
		g.Call(t, "POST", path+"/notebook", notebookWith(zerosWithin(5000, 20_000))).Expect(400, "nested more than 500 deep")
	})
	allocatesUnder(t, g, 8, "a deep notebook is saved", func(t *testing.T) {
		saved := notebookWith(zerosWithin(5000, 20_000))
		g.Call(t, "PUT", "/api/contents/deep.ipynb", `{"type":"notebook","content":`+saved+`}`).Expect(201)
		g.Call(t, "GET", "/api/contents/deep.ipynb", nil).Expect(200, saved)
	})
	flat := zerosWithin(1, mebibyte)
	allocatesUnder(t, g, 30, "flat metadata of 2 MiB", func(t *testing.T) {
		g.Call(t, "POST", path+"/notebook", notebookWith(flat)).Expect(200, flat)
	})
	allocatesUnder(t, g, 16, "wide bodies are refused", func(t *testing.T) {
		g.Call(t, "POST", path+"/execute", `{"code":"1","inputs":`+strings.ReplaceAll(flat, "0", `""`)+`}`).Expect(413, "names and values")
		g.Call(t, "POST", "/execute", `{"code":"1","x":`+flat+`}`, "E2b-Sandbox-Id", id).Expect(200, "names and values")
		mcp := []string{"Content-Type", "application/json", "Accept", "application/json, text/event-stream"}
		connection := g.Call(t, "POST", "/mcp", `{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18"}}`, mcp...).Expect(200)
		g.Call(t, "POST", "/mcp", `{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"run_code","arguments":{"x":`+flat+`}}}`,
			append(mcp, "Mcp-Session-Id", connection.Header.Get("Mcp-Session-Id"))...).Expect(413, "names and values")
	})

	run("x = [0] * 100_000\nfor _ in range(150): x = [x]\ndisplay({'application/json': x}, raw=True); del x")
	g.History(t, id)
	allocatesUnder(t, g, 8, "a deep output is exported", func(t *testing.T) {
		exported := g.Call(t, "GET", path+"/notebook", nil).Expect(200).Text()
		harness.Contains(t, strings.Join(strings.Fields(exported), ""), zerosWithin(151, 99_999))
	})
	t.Run("a kernel's wide message is left out", func(t *testing.T) {
		harness.Contains(t, g.Connect(t, id).Try("display(dict.fromkeys(map(str, range(260_000)), 0), raw=True)").Stderr, "250000 entries")
	})
	t.Run("the CLI saves a deep notebook", func(t *testing.T) {
		command := exec.Command(harness.Binary(t), "run", "-", "--session", id)
		command.Env = append(os.Environ(), "CELLBLOCK_URL="+g.URL, "CELLBLOCK_TOKEN="+harness.Token)
		command.Stdin = strings.NewReader(notebookWith(zerosWithin(400, 20_000)))
		if saved, err := command.Output(); err != nil || len(saved) > mebibyte || bytes.Count(saved, []byte("0")) < 20_000 {
			t.Errorf("it wrote %d bytes: %v", len(saved), err)
		}
	})

	entry := fmt.Sprint(path, "/history/", run("print('é\\n' * (2 << 20)); display({'text/plain': 'x' * (8 << 20)}, raw=True)").Object()["number"])
	g.History(t, id)
	allocatesUnder(t, g, 24, "four readers of a 16 MiB entry stall", func(t *testing.T) {
		for range 4 {
			awaitHead(t, startRequest(t, g, "GET "+entry, 0), 200)
		}
	})
	var whole session.Execution
	g.Call(t, "GET", entry, nil).Expect(200).Into(&whole)
	if len(whole.Outputs) != 2 || whole.Outputs[0].Text != strings.Repeat("é\n", 2<<20)+"\n" || len(whole.Outputs[1].Data["text/plain"]) != 8<<20+2 {
		t.Errorf("the entry came as %.200v", whole)
	}
}

func TestStalledTransfersShareOneBudget(t *testing.T) {
	t.Parallel()
	g := harness.New(t)
	g.Env = []string{"CELLBLOCK_TRANSFER_MEMORY=48MiB", "CELLBLOCK_STALL_TIMEOUT=1h"}
	token, err := exec.Command(harness.Binary(t), "token", "--data-dir", g.DataDir, "create", "other").Output()
	if err != nil {
		t.Fatal(err)
	}
	g.Run(t)
	id := g.Session(t, nil)
	path := "/v1/sessions/" + id
	shown := harness.Object{"code": "display({'text/plain': 'x' * (5 << 20)}, raw=True)", "max_output_bytes": 8 * mebibyte}
	events := fmt.Sprint(path, "/executions/", g.Call(t, "POST", path+"/execute", shown).Expect(200).Object()["id"], "/events")
	saved := harness.Object{"type": "file", "format": "text", "content": strings.Repeat("x", 5*mebibyte)}
	g.Call(t, "PUT", "/api/contents/large.txt", saved).Expect(201)

	for range 3 {
		sendHalf(t, g.Connect(t, id).Conn, 7*mebibyte)
	}
	const counted = 3 * (7*mebibyte + 64<<10) // with the buffers that wait for more
	harness.Eventually(t, "the tenant's half is nearly used", func() bool { return metric(t, g, "cellblock_transfer_bytes") >= counted })

	large := strings.Repeat("#", 6*mebibyte)
	refusals := map[string]func(*testing.T){
		"/v1, to a client that sends all before it reads": func(t *testing.T) {
			conn := startRequest(t, g, "POST "+path+"/notebook", 4*len(large))
			if _, err := io.WriteString(conn, strings.Repeat(large, 4)); err != nil {
				t.Fatal(err)
			}
			expectAnswer(t, conn, 429, "--transfer-memory")
		},
		"saving":    func(t *testing.T) { g.Call(t, "PUT", "/api/contents/large.txt", saved).Expect(429, "no room") },
		"opening":   func(t *testing.T) { g.Call(t, "GET", "/api/contents/large.txt", nil).Expect(429, "no room") },
		"exporting": func(t *testing.T) { g.Call(t, "GET", path+"/notebook", nil).Expect(429, "no room") },
		"following": func(t *testing.T) { g.Call(t, "GET", events, nil).Expect(200, "event: error", "no room") },
		"E2B": func(t *testing.T) {
			g.Call(t, "POST", "/execute", harness.Object{"code": large}, "E2b-Sandbox-Id", id).Expect(200, "no room")
		},
		"Jupyter's WebSocket": func(t *testing.T) {
			other := g.Connect(t, id)
			harness.Contains(t, other.Await(other.Send(harness.Request("shell", "execute_request", harness.Object{"code": large}))).Error, "GatewayBusy", "no room")
			other.Expect("1 + 1", "2")
		},
	}
	var waiting sync.WaitGroup // each waits for room before it is refused
	for name, refusal := range refusals {
		waiting.Go(func() { t.Run(name, refusal) })
	}
	waiting.Wait()

	g.Call(t, "GET", "/healthz", nil).Expect(200)
	g.Call(t, "POST", path+"/interrupt", nil).Expect(204)
	g.Call(t, "GET", path+"/history/1", nil).Expect(200, strings.Repeat("x", 5*mebibyte))
	if got := g.Connect(t, id).Run("'y' * (5 << 20)").Result; len(got) != 5<<20+2 {
		t.Errorf("an output past the budget came as %d bytes", len(got))
	}
	g.Call(t, "PUT", "/api/contents/large.txt", saved, "Authorization", "token "+strings.TrimSpace(string(token))).Expect(201)
	g.Call(t, "DELETE", path, nil).Expect(204)
	harness.Eventually(t, "all is given back", func() bool { return metric(t, g, "cellblock_transfer_bytes") == 0 })
	g.Call(t, "PUT", "/api/contents/large.txt", saved).Expect(200)
}

func TestStalledTransfersAreCutOff(t *testing.T) {
	t.Parallel()
	g := harness.New(t)
	g.Env = []string{"CELLBLOCK_STALL_TIMEOUT=2s"}
	g.Run(t)
	id := g.Session(t, nil)
	path, deaf := "/v1/sessions/"+id, g.Connect(t, id)
	g.Call(t, "POST", path+"/execute", harness.Object{"code": "display({'text/plain': 'x' * (16 << 20)}, raw=True)"}).Expect(200)
	entry := awaitHead(t, startRequest(t, g, "GET "+path+"/history/1", 0), 200)
	socket := g.Connect(t, id)
	sendHalf(t, socket.Conn, mebibyte)
	terminal, response, err := websocket.DefaultDialer.Dial("ws://"+g.Address+path+"/terminal?command=cat&token="+harness.Token, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	defer terminal.Close()
	sendHalf(t, terminal, mebibyte/4)
	for _, conn := range []net.Conn{startRequest(t, g, "POST "+path+"/execute", mebibyte), startRequest(t, g, "POST /mcp", 1000)} {
		expectAnswer(t, conn, 408, "--stall-timeout")
	}
	for err = nil; err == nil; _, err = socket.TryRead() {
	}
	harness.Contains(t, err.Error(), "1008", "stalled")
	for text := []byte(nil); !bytes.Contains(text, []byte("stalled")); {
		if _, text, err = terminal.ReadMessage(); err != nil {
			t.Fatal(err)
		}
	}
	harness.Eventually(t, "the readers are cut off", func() bool { return metric(t, g, "cellblock_transfer_bytes") == 0 })
	if _, err := io.Copy(io.Discard, entry); err == nil {
		t.Error("a part of an entry passed for the whole")
	}
	for err = nil; err == nil; _, err = deaf.TryRead() {
	}
	if os.IsTimeout(err) {
		t.Error("a client that didn't read a large message is still connected")
	}
}
