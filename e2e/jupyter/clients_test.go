package jupyter_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gorilla/websocket"

	"github.com/cellblock/cellblock/e2e/harness"
	"github.com/cellblock/cellblock/session"
)

const forever = "import time; print('begun', flush=True); time.sleep(1000)"

func TestRepliesGoToTheAskerAndOutputToAll(t *testing.T) {
	g, id, asker := harness.Open(t)
	watcher := g.Connect(t, id)
	cell := asker.Execute("print(input())")
	asker.UntilType("input_request")
	asker.Send(harness.Request("stdin", "input_reply", object{"value": "shared"}))
	asker.Await(cell)
	var seen string
	watcher.Until(func(m harness.Message) bool {
		if m.Channel != "iopub" {
			t.Errorf("the watcher got a %s", m.Type())
		}
		seen += fmt.Sprint(m.Content["text"])
		return m.Content["execution_state"] == "idle"
	})
	harness.Contains(t, seen, "shared")
}

func TestAnErrorAbortsOnlyItsSendersCells(t *testing.T) {
	g, id, first := harness.Open(t)
	second := g.Connect(t, id)
	failing := first.Execute(forever)
	doomed := first.Execute("doomed = 1")
	first.Await(first.Send(harness.Request("shell", "kernel_info_request", nil))) // so both are queued
	other := second.Execute("'doomed' in dir()")
	g.Call(t, "GET", "/api/kernels/"+id, nil).Expect(200, `"execution_state":"busy"`)
	g.Call(t, "POST", "/api/kernels/"+id+"/interrupt", object{"kernel_id": id}).Expect(204)
	harness.Contains(t, first.Await(failing).Error, "KeyboardInterrupt")
	if reply := first.Await(doomed).Reply; reply["status"] != "aborted" {
		t.Fatalf("the queued cell: %v", reply)
	}
	if got := second.Await(other); got.Result != "False" {
		t.Fatalf("the other client's cell: %+v", got)
	}
	tolerant := first.Send(harness.Request("shell", "execute_request", object{"code": "1/0", "stop_on_error": false}))
	next := first.Execute("'ran'")
	if first.Await(tolerant); first.Await(next).Result != "'ran'" {
		t.Fatal("stop_on_error false was ignored")
	}
}

// Wherever the signal lands, the cell must end and the next must not be hit.
func TestInterruptsAtAnyMoment(t *testing.T) {
	g, id, socket := harness.Open(t)
	interrupt := func() { g.Call(t, "POST", "/api/kernels/"+id+"/interrupt", nil).Expect(204) }
	interrupt()
	for range 15 {
		cell := socket.Execute("import time; time.sleep(1000)")
		socket.Until(func(m harness.Message) bool { return m.Parent["msg_id"] == cell })
		interrupt()
		if answer := socket.Await(cell); answer.Reply["status"] != "error" {
			t.Fatalf("%+v", answer)
		}
		socket.Expect("1+1", "2")
	}
}

// Another thread takes the signal here, as it may by chance, so the sleep goes on.
func TestAnInterruptThatMissesASleepStillEndsIt(t *testing.T) {
	g, id, socket := harness.Open(t)
	cell := socket.Execute(`import signal, threading, time
threading.Thread(target=time.sleep, args=[1000], daemon=True).start()
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
threading.Timer(0.2, print, ["asleep"]).start()
time.sleep(1000)`)
	socket.UntilType("stream")
	g.Call(t, "POST", "/api/kernels/"+id+"/interrupt", nil).Expect(204)
	harness.Contains(t, socket.Await(cell).Error, "KeyboardInterrupt")
}

func TestOneInterruptEndsAHookThatHangsAndItsCell(t *testing.T) {
	g, id, socket := harness.Open(t)
	socket.Run(`import time
def hook(info):
    get_ipython().events.unregister("pre_run_cell", hook)
    print("hanging", flush=True)
    time.sleep(1000)
get_ipython().events.register("pre_run_cell", hook)`)
	cell := socket.Execute("ran = True")
	socket.UntilType("stream")
	g.Call(t, "POST", "/api/kernels/"+id+"/interrupt", nil).Expect(204)
	harness.Contains(t, socket.Await(cell).Error, "KeyboardInterrupt")
	socket.Expect("'ran' in dir()", "False")
}

func TestACellThatAwaitsCanBeInterrupted(t *testing.T) {
	g, id, socket := harness.Open(t)
	socket.Run("import asyncio, time\ndef begun(): print('begun', flush=True)\nasync def announce(): begun()")
	for code, failure := range map[string]string{
		"await asyncio.gather(asyncio.sleep(1000), announce())":        "CancelledError",
		"await asyncio.sleep(0)\nif True: begun(); time.sleep(1000)":   "KeyboardInterrupt",
		"async def spin():\n begun()\n while True: pass\nawait spin()": "KeyboardInterrupt",
	} {
		cell := socket.Execute(code)
		socket.UntilType("stream")
		g.Call(t, "POST", "/api/kernels/"+id+"/interrupt", nil).Expect(204)
		harness.Contains(t, socket.Await(cell).Error, failure)
		socket.Expect("callable(begun)", "True")
	}
}

func TestACellThatHasHandledARequestCanStillBeInterrupted(t *testing.T) {
	g, id, socket := harness.Open(t)
	cell := socket.Execute(`import asyncio, comm
kernel, got = get_ipython().kernel, []
comm.create_comm(target_name="t", comm_id="c").on_msg(got.append)
while not got:
    await asyncio.sleep(0.01); await kernel.do_one_iteration()
asyncio.get_running_loop().call_later(0.1, lambda: print("handled", flush=True))
await asyncio.sleep(1000)`)
	socket.UntilType("comm_open")
	socket.Send(harness.Request("shell", "comm_msg", object{"comm_id": "c", "data": object{}}))
	socket.UntilType("stream")
	g.Call(t, "POST", "/api/kernels/"+id+"/interrupt", nil).Expect(204)
	if reply := socket.Until(func(m harness.Message) bool { return m.Type() == "execute_reply" && m.Parent["msg_id"] == cell }); reply.Content["status"] != "error" {
		t.Fatalf("the reply is %v", reply.Content)
	}
}

func TestAKernelThatSkipsItsReplyDoesNotHangTheCell(t *testing.T) {
	_, _, socket := harness.Open(t)
	socket.Run(`handlers = get_ipython().kernel.shell_handlers
real = handlers["execute_request"]
def once(*args): handlers["execute_request"] = real
handlers["execute_request"] = once`)
	harness.Contains(t, socket.Try("1").Error, "KernelError: The kernel left the cell without a reply")
	socket.Expect("1+1", "2")
}

func TestAReturningClientGetsWhatItMissed(t *testing.T) {
	for name, othersStay := range map[string]bool{"alone": false, "with another attached": true} {
		t.Run(name, func(t *testing.T) {
			g := harness.Shared(t)
			id, connections := g.Session(t, nil), `"connections":0`
			if othersStay {
				g.Connect(t, id)
				connections = `"connections":1`
			}
			socket := g.Dial(t, id, "session_id=returning")
			cell := socket.Execute("import time\ntry:\n print('begun', flush=True); time.sleep(1000)\nexcept KeyboardInterrupt:\n for i in range(300): print(i, flush=True)")
			socket.UntilType("stream")
			_ = socket.Conn.Close()
			harness.Eventually(t, "the drop is seen", func() bool { return strings.Contains(g.Call(t, "GET", "/api/kernels/"+id, nil).Text(), connections) })
			g.Call(t, "POST", "/api/kernels/"+id+"/interrupt", nil).Expect(204)
			harness.Eventually(t, "the cell ends", func() bool { return g.History(t, id)[0].Status == session.StatusOK })
			var want strings.Builder
			for i := range 300 {
				fmt.Fprintln(&want, i)
			}
			if got := g.Dial(t, id, "session_id=returning").Await(cell); got.Stdout != want.String() {
				t.Fatalf("replayed %q", got.Stdout)
			}
		})
	}
}

func TestANewSocketReplacesTheOld(t *testing.T) {
	g, id, _ := harness.Open(t)
	old := g.Dial(t, id, "session_id=same")
	g.Dial(t, id, "session_id=same").Expect("1+1", "2")
	if _, err := old.TryRead(); !websocket.IsCloseError(err, websocket.CloseNormalClosure) {
		t.Fatalf("the old socket: %v", err)
	}
}

func TestAClientThatDoesNotReadStallsNoOneAndIsTold(t *testing.T) {
	g, id, slow := harness.Open(t)
	cell := slow.Execute("import comm\nc = comm.create_comm(target_name='t')\nfor _ in range(45): c.send({}, buffers=[bytes(4 << 20)])")
	g.Connect(t, id).Expect("1+1", "2")
	harness.Eventually(t, "both cells have run", func() bool {
		history := g.History(t, id)
		return len(history) == 2 && history[1].Status == session.StatusOK
	})
	answer := slow.Await(cell)
	if harness.Contains(t, answer.Stderr, "messages were left out"); answer.Reply["status"] != "ok" {
		t.Fatal(answer.Reply)
	}
}

func TestADeathEndsTheCellWithItsCause(t *testing.T) {
	g := harness.Shared(t)
	id := g.Session(t, object{"limits": object{"memory_bytes": 400 << 20}})
	socket := g.Dial(t, id, "session_id=lab")
	for code, cause := range map[string]string{
		"import os; os._exit(3)":             "exit code 3",
		"import ctypes; ctypes.string_at(0)": "signal SIGSEGV",
		harness.UnrefusableHog:               "out of memory (the limit is 400 MiB)",
	} {
		kernelSession := socket.Run("x = 1").Messages[0].Header["session"]
		ids := socket.Queue(code, "x = 2")
		cell, queued := ids[0], ids[1]
		answer := socket.Await(cell)
		harness.Contains(t, answer.Error, cause, "restarted")
		if last := answer.Messages[len(answer.Messages)-1]; answer.Reply["status"] != "error" || last.Header["session"] != kernelSession {
			t.Errorf("%s: %v, in session %v", cause, answer.Reply, last.Header["session"])
		}
		if reply := socket.Await(queued).Reply; reply["status"] != "aborted" {
			t.Errorf("%s: the queued cell: %v", cause, reply)
		}
		socket.Until(func(m harness.Message) bool { return m.Content["execution_state"] == "restarting" })
		if socket.Expect("'x' in dir()", "False"); len(g.Variables(t, id)) != 0 {
			t.Errorf("%s: variables %v", cause, g.Variables(t, id))
		}
	}
}

func TestDeletingAKernelAnswersItsCells(t *testing.T) {
	g, id, socket := harness.Open(t)
	running, queued := socket.Execute(forever), socket.Execute("1")
	socket.Await(socket.Send(harness.Request("shell", "kernel_info_request", nil)))
	g.Call(t, "DELETE", "/api/kernels/"+id, nil).Expect(204)
	harness.Contains(t, socket.Await(running).Error, "deleted")
	harness.Contains(t, socket.Await(queued).Error, "deleted")
}
