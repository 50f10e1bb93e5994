package python_test

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

// A streamCell is code, and all that it must show. Ends stands for Stdout where
// only the end of that is known.
type streamCell struct {
	Name, Code, Stdout, Stderr, Result, Displayed, Error, Ends string
}

// A streamSession runs cells both as an agent and as a notebook does.
type streamSession struct {
	t      *testing.T
	g      *harness.Gateway
	id     string
	socket *harness.Socket
}

func (s streamSession) asAgent(code string) streamCell {
	s.t.Helper()
	var result struct {
		Stdout, Stderr, Result string
		Error                  struct{ Name string }
		Outputs                []struct {
			Type string `json:"output_type"`
			Data harness.Object
		}
	}
	body := harness.Object{"code": code, "max_output_bytes": 16 << 20}
	s.g.Call(s.t, "POST", "/v1/sessions/"+s.id+"/execute", body).Expect(200).Into(&result)
	got := streamCell{Stdout: result.Stdout, Stderr: result.Stderr, Result: result.Result, Error: result.Error.Name}
	for _, output := range result.Outputs {
		if output.Type == "display_data" {
			got.Displayed += fmt.Sprint(output.Data["text/plain"])
		}
	}
	return got
}

func (s streamSession) asNotebook(code string) streamCell {
	s.t.Helper()
	answer := s.socket.Try(code)
	got := streamCell{Stdout: answer.Stdout, Stderr: answer.Stderr, Result: answer.Result}
	got.Error, _, _ = strings.Cut(answer.Error, ":")
	for _, m := range answer.Messages {
		if m.Type() == "display_data" {
			got.Displayed += fmt.Sprint(m.Content["data"].(harness.Object)["text/plain"])
		}
	}
	return got
}

func (s streamSession) check(run func(string) streamCell, cells ...streamCell) {
	s.t.Helper()
	for _, want := range cells {
		got := run(want.Code)
		got.Stdout = strings.ReplaceAll(got.Stdout, "\r\n", "\n") // as agents get a terminal's lines
		if want.Ends != "" && strings.HasSuffix(got.Stdout, want.Ends) {
			got.Stdout, got.Ends = "", want.Ends
		}
		if got.Name, got.Code = want.Name, want.Code; got != want {
			s.t.Errorf("%s: with %d bytes of stdout,\n got %.300q\nwant %.300q", want.Name, len(got.Stdout), got, want)
		}
	}
}

func TestNoCellHangsOrLosesItsOutput(t *testing.T) {
	var cells []streamCell // the Python tests run these on ipykernel 7
	body, err := os.ReadFile("../../images/python/tests/streams.json")
	if err != nil || json.Unmarshal(body, &cells) != nil || len(cells) == 0 {
		t.Fatalf("read the cells: %v", err)
	}
	t.Parallel()
	for _, tuning := range []string{"on", "off"} {
		t.Run("tuning "+tuning, func(t *testing.T) {
			t.Parallel()
			g, env := harness.Shared(t), harness.Object{}
			if tuning == "off" {
				env["CELLBLOCK_TUNING"] = tuning
			}
			id := g.Session(t, harness.Object{"env": env})
			s := streamSession{t, g, id, g.Connect(t, id)}
			s.check(s.asAgent, cells...)
			s.check(s.asNotebook, cells...)
			checkDescriptors(s)
			checkEarlierCellsWorkers(s)
			checkCommands(s)
			checkCheckpointInMidOutput(s)
			checkLastWords(s)
		})
	}
}

func checkDescriptors(s streamSession) {
	s.check(s.asAgent, []streamCell{
		{Name: "with the GIL held", Code: "ctypes.pythonapi.puts(b'n' * 200_000);", Stdout: strings.Repeat("n", 200_000) + "\n"},
		{
			Name: "between prints", Code: "print('a'); ctypes.pythonapi.write(2, 'é'.encode() * 99_999, 199_998); ctypes.pythonapi.puts(b'b' * 99_999); print('c')",
			Stdout: "a\n" + strings.Repeat("b", 99_999) + "\nc\n", Stderr: strings.Repeat("é", 99_999),
		},
		{Name: "more than the guest holds", Code: "ctypes.pythonapi.puts('€'.encode() * 1_500_000); print('end')", Stdout: strings.Repeat("€", 1_500_000) + "\nend\n"},
		{Name: "C's buffer", Code: "printf = ctypes.CDLL(None).printf\nprint('a'); printf(b'b'); print('c'); printf(b'd');", Stdout: "a\nbc\nd"},
		{Name: "Python's first stream", Code: "print('first', file=sys.__stdout__)", Stdout: "first\n"},
		{Name: "a stream for a child", Code: "subprocess.run('echo a; echo b >/dev/stderr', shell=True, stdout=sys.stdout, stderr=sys.stderr);", Stdout: "a\n", Stderr: "b\n"},
		{Name: "closed descriptors", Code: "os.close(1); os.close(2); print('still')", Stdout: "still\n"},
		{Name: "come back", Code: "os.system('echo a; echo b >&2');", Stdout: "a\n", Stderr: "b\n"},
		{Name: "a descriptor on a file", Code: "with open('fd.txt', 'w') as f: os.dup2(f.fileno(), 1)"},
		{Name: "lasts", Code: "os.system('echo filed'); print(open('fd.txt').read(), end='!')", Stdout: "filed\n!"},
		{Name: "one on a pipe that nobody reads", Code: "r, w = os.pipe(); os.dup2(w, 1); os.close(r); os.close(w)"},
		{Name: "does not", Code: "os.system('echo back');", Stdout: "back\n"},
	}...)
}

func checkEarlierCellsWorkers(s streamSession) {
	s.check(s.asNotebook, streamCell{Name: "workers", Code: `jobs, tasks = queue.Queue(), asyncio.Queue()
def work():
    while True: jobs.get()(); jobs.task_done()
async def serve():
    while True: (await tasks.get())(); tasks.task_done()
threading.Thread(target=work, daemon=True).start(); server = asyncio.ensure_future(serve())
processes = multiprocessing.get_context('fork').Pool(1)
import logging.handlers
records = queue.Queue(); logging.handlers.QueueListener(records, logging.StreamHandler()).start()`})
	pools := []streamCell{
		{Name: "a pool of processes", Code: "processes.apply(print, ['forked'])", Stdout: "forked\n"},
		{Name: "a logging handler", Code: "records.put(logging.makeLogRecord({'msg': 'logged'})); records.join()", Stderr: "logged\n"},
	}
	s.check(s.asNotebook, pools...)
	s.check(s.asAgent, pools...)
	s.socket.Run("processes.terminate()")
	s.check(s.asAgent, []streamCell{
		{Name: "a thread", Code: "jobs.put(lambda: print('job')); jobs.put(lambda: display(1)); jobs.join()", Stdout: "job\n", Displayed: "1"},
		{
			Name: "a task", Code: "print('mine'); tasks.put_nowait(lambda: print('task')); await tasks.join()",
			Stdout: "mine\ntask\n",
		},
	}...)
	history := s.g.History(s.t, s.id)
	if recorded, _ := json.Marshal(history[len(history)-1].Outputs); !strings.Contains(string(recorded), `task\n`) {
		s.t.Errorf("the history differs from the result: %s", recorded)
	}
	s.check(s.asNotebook, streamCell{Name: "in a notebook a task keeps its cell", Code: "tasks.put_nowait(lambda: print('task')); await tasks.join()"})
}

func checkCommands(s streamSession) {
	const fails = `!python -S -c "1/0" 2>&1 | tail -1; python -S -c "1/0"`
	if got := s.asAgent(fails).Stdout; strings.Count(got, "ZeroDivisionError: division") != 2 || strings.Contains(got, "\x1b") {
		s.t.Errorf("an agent's command gave %q", got)
	}
	harness.Contains(s.t, s.asNotebook(fails).Stdout, "ZeroDivisionError: division", "\x1b[")
	s.check(s.asAgent, []streamCell{
		{Name: "input in a child", Code: `!python -S -c "input()"`, Ends: "EOFError: EOF when reading a line\n"},
		{Name: "programs that need a whole terminal", Code: "!top -n 1 | grep -c PID; stty size; echo direct >/dev/tty", Ends: "1\n24 80\ndirect\n"},
		{Name: "pagers", Code: "!git --paginate --version; seq 99 | more", Ends: "98\n99\n"},
		{Name: "the user's own colour", Code: "os.environ['FORCE_COLOR'] = '3'\n!echo \"$$FORCE_COLOR$$NO_COLOR\"\ndel os.environ['FORCE_COLOR']", Stdout: "3\n"},
	}...)

	waiting := s.socket.Execute("!trap '' INT; echo begun; sleep 600\n_exit_code")
	s.socket.Until(func(m harness.Message) bool { return m.Type() == "stream" && m.Parent["msg_id"] == waiting })
	s.g.Call(s.t, "POST", "/api/kernels/"+s.id+"/interrupt", nil).Expect(204)
	if answer := s.socket.Await(waiting); answer.Result != "-9" {
		s.t.Errorf("an interrupted command gave %q %q", answer.Result, answer.Error)
	}
}

func checkCheckpointInMidOutput(s streamSession) {
	var want, got strings.Builder
	for i := range 10_000 {
		fmt.Fprintln(&want, i+1)
	}
	// Its pace leaves text in the pipe and with the guest.
	const counter = `for n in range(1, 10_001):
    os.write(1, b'%d\n' % n)
    if n % 10 == 0 and not os.path.exists('woken'): time.sleep(0.02)`
	readUntilIdle := func(cell string) {
		s.socket.Until(func(m harness.Message) bool {
			if m.Type() == "stream" && m.Content["name"] == "stdout" {
				fmt.Fprint(&got, m.Content["text"])
			}
			return m.Parent["msg_id"] == cell && m.Content["execution_state"] == "idle"
		})
	}
	readUntilIdle(s.socket.Execute(fmt.Sprintf("counter = subprocess.Popen([sys.executable, '-S', '-c', %q])", "import os, time\n"+counter)))
	fmt.Fprint(&got, s.socket.UntilType("stream").Content["text"])
	s.g.Call(s.t, "POST", "/v1/sessions/"+s.id+"/hibernate", nil).Expect(200, "hibernated")
	readUntilIdle(s.socket.Execute("open('woken', 'w').close(); counter.wait()"))
	if got.String() != want.String() {
		s.t.Errorf("%d bytes came across a hibernation, not %d", got.Len(), want.Len())
	}
}

func checkLastWords(s streamSession) {
	answer := s.socket.Try("ctypes.pythonapi.write(1, b'progress', 8); ctypes.pythonapi.write(2, b'my last words', 13); os.abort()")
	harness.Contains(s.t, answer.Stdout, "progress")
	harness.Contains(s.t, fmt.Sprint(answer.Reply["traceback"]), "last words were", "my last words")
}
