package limits_test

import (
	"fmt"
	"io"
	"net"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

// echoing sends random bytes around one connection, from two threads, until done is set.
const echoing = `import hashlib, os, socket, threading
connection = socket.create_connection(("127.0.0.1.ip.cellblock", %d))
done, moved, sent, received, failures = threading.Event(), threading.Event(), hashlib.sha256(), hashlib.sha256(), []
def send():
    while not done.is_set():
        sent.update(data := os.urandom(50_000))
        connection.sendall(data)
    connection.shutdown(socket.SHUT_WR)
def receive():
    while data := connection.recv(1 << 16):
        received.update(data)
        moved.set()
def finish():
    done.set()
    for thread in threads: thread.join()
    return failures or sent.digest() == received.digest()
threading.excepthook = lambda hook: failures.append(issubclass(hook.exc_type, ConnectionError))
threads = [threading.Thread(target=job) for job in (send, receive)]
for thread in threads: thread.start()`

func TestAConnectionGoesOnAcrossCheckpointsButNotIntoACopy(t *testing.T) {
	server, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	ended := make(chan error, 2)
	go func() {
		for conn, err := server.Accept(); err == nil; conn, err = server.Accept() {
			_, err := io.Copy(conn, conn)
			_ = conn.Close()
			ended <- err
		}
	}()
	g := harness.Start(t, "--allow", server.Addr().String(), "--allow-private=127.0.0.1")
	id := g.Session(t, nil)
	path, socket := "/v1/sessions/"+id, g.Connect(t, id)
	connect := fmt.Sprintf(echoing, server.Addr().(*net.TCPAddr).Port)
	const moves, wasReset = "moved.clear(); moved.wait(60)", "finish(); len(failures) > 0 and all(failures)"

	socket.Run(connect)
	for i := range 6 {
		socket.Expect(moves, "True")
		g.Call(t, "POST", path+"/checkpoints", object{"name": fmt.Sprint("c", i)}).Expect(201)
	}
	fork := g.Call(t, "POST", path+"/fork", nil).Expect(201).Object()["sessions"].([]any)[0].(object)["id"].(string)
	g.Connect(t, g.Own(t, fork)).Expect(wasReset, "True")
	socket.Expect(moves, "True")
	socket.Expect("finish()", "True")
	if err := <-ended; err != nil {
		t.Errorf("the server saw %v", err)
	}

	socket.Run(connect)
	socket.Expect(moves, "True")
	g.Call(t, "POST", path+"/checkpoints", object{"name": "open"}).Expect(201)
	g.Call(t, "POST", path+"/rollback", object{"checkpoint": "open"}).Expect(200)
	socket.Expect(wasReset, "True")
	harness.Eventually(t, "the server sees the connection end", func() bool { return len(ended) == 1 })
}
