package tuning_test

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

type object = harness.Object

func TestMain(m *testing.M) { harness.Main(m) }

func check(t *testing.T, what string, got, want any) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %.200q, not %.200q", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func TestTunedAndStockKernelsAgree(t *testing.T) {
	for mode, isTuned := range map[string]string{"on": "True", "off": "False"} {
		t.Run(mode, func(t *testing.T) {
			g := harness.Shared(t)
			id := g.Session(t, object{"env": object{"CELLBLOCK_TUNING": mode}})
			s := g.Connect(t, id)
			s.Expect("import sys; bool(get_ipython().kernel.channel)", isTuned)
			interrupt := func() { g.Call(t, "POST", "/api/kernels/"+id+"/interrupt", nil).Expect(204) }

			checkCells(t, s)
			checkVolume(t, s)
			checkInputAndComms(t, s)

			// A stock kernel sends output from another thread, which C code can starve.
			spin := map[string]string{"on": "import re; re.match('(a+)+b', 'a' * 99)", "off": "while True: pass"}[mode]
			busy := s.Execute("print('begun', flush=True)\n" + spin)
			s.UntilType("stream")
			s.Send(harness.Request("control", "kernel_info_request", object{}))
			interrupt()
			harness.Contains(t, s.Await(busy).Error, "KeyboardInterrupt")

			g.Call(t, "POST", "/v1/sessions/"+id+"/hibernate", nil)
			check(t, "the state", g.State(t, id), "hibernated")
			check(t, "output after waking", s.Run("print(task.result())").Stdout, "True\n")

			if mode == "on" {
				checkTunedPromises(t, s, interrupt)
			}
		})
	}
}

// checkCells runs the cells that the Python tests run on ipykernel 7.
func checkCells(t *testing.T, s *harness.Socket) {
	var cells []struct{ Name, Code, Stdout, Stderr string }
	body, err := os.ReadFile("../../images/python/tests/cells.json")
	if err != nil || json.Unmarshal(body, &cells) != nil || len(cells) == 0 {
		t.Fatalf("read the cells: %v", err)
	}
	for _, cell := range cells {
		id, early := s.Execute(cell.Code), map[any]string{}
		if strings.HasSuffix(cell.Code, "input();") { // it waits for another thread to pass its text on
			var prompt harness.Message
			s.Until(func(m harness.Message) bool {
				if m.Type() == "input_request" {
					prompt = m
				} else if m.Type() == "stream" && m.Parent["msg_id"] == id {
					early[m.Content["name"]] += m.Content["text"].(string)
				}
				return prompt.Header != nil && len(early) > 0
			})
			s.Type(prompt, "")
		}
		answer := s.Await(id)
		check(t, cell.Name+": error", answer.Error, "")
		check(t, cell.Name+": stdout", early["stdout"]+answer.Stdout, cell.Stdout)
		check(t, cell.Name+": stderr", early["stderr"]+answer.Stderr, cell.Stderr)
	}
}

func checkVolume(t *testing.T, s *harness.Socket) {
	var want, got strings.Builder
	for i := range 200 {
		fmt.Fprintln(&want, i)
		if i%50 == 0 {
			want.WriteString("<display>")
		}
	}
	for _, m := range s.Run("for i in range(200):\n print(i, flush=True)\n if i % 50 == 0: display(i)").Messages {
		switch m.Type() {
		case "stream":
			fmt.Fprint(&got, m.Content["text"])
		case "display_data":
			got.WriteString("<display>")
		}
	}
	check(t, "the order of outputs", got.String(), want.String())
	check(t, "a long print", s.Run("print('é\\t' * 700_000, end='')").Stdout, strings.Repeat("é\t", 700_000))
}

func checkInputAndComms(t *testing.T, s *harness.Socket) {
	asking := s.Execute("input('name?')")
	s.UntilType("input_request")
	s.Send(harness.Request("stdin", "input_reply", object{"value": "Ada"}))
	check(t, "the input", s.Await(asking).Result, "'Ada'")

	s.Run("import comm\necho = comm.create_comm(target_name='t', comm_id='echo')\n" +
		"echo.on_msg(lambda m: echo.send({}, buffers=[bytes(m['buffers'][0])[::-1]]))")
	request := harness.Request("shell", "comm_msg", object{"comm_id": "echo", "data": object{}})
	request.Buffers = [][]byte{{0, 1, 255}}
	s.Send(request)
	check(t, "the echo", fmt.Sprint(s.UntilType("comm_msg").Buffers), "[[255 1 0]]")
}

// checkTunedPromises covers what a stock kernel leaves to chance. It ends the kernel.
func checkTunedPromises(t *testing.T, s *harness.Socket, interrupt func()) {
	check(t, "mixed output", s.Run("os.write(1, b'a'); print('b', end=''); os.write(1, b'c');").Stdout, "abc")

	flood := s.Execute("for _ in range(20): print('x' * 400_000)\nwhile True: time.sleep(0.01)")
	s.UntilType("stream")
	interrupt()
	harness.Contains(t, s.Await(flood).Error, "KeyboardInterrupt")
	s.Expect("1 + 1", "2")

	last := s.Try("for i in range(3000): print('.', end='', flush=True)\nos._exit(1)")
	check(t, "last words", last.Stdout, strings.Repeat(".", 3000))
}
