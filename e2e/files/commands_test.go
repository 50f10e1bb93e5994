package files

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

type event struct{ name, id, data string }

func nextEvent(t *testing.T, from *bufio.Reader) (e event) {
	t.Helper()
	for {
		line, err := from.ReadString('\n')
		must(t, err)
		switch field, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ": "); field {
		case "event":
			e.name = value
		case "id":
			e.id = value
		case "data":
			e.data = value
			return e
		}
	}
}

// textUntilExit joins a stream's output, and returns its last event.
func textUntilExit(t *testing.T, from *bufio.Reader) (string, event) {
	t.Helper()
	var all strings.Builder
	for {
		e := nextEvent(t, from)
		if e.name != "stdout" && e.name != "start" {
			return all.String(), e
		}
		var piece struct{ Text string }
		must(t, json.Unmarshal([]byte(e.data), &piece))
		all.WriteString(piece.Text)
	}
}

func TestCommands(t *testing.T) {
	b := newBox(t, object{"env": object{"OF_SESSION": "s"}})
	r := b.run(object{"command": `echo $OF_SESSION $MINE $PWD $(id -u); cat; echo oops > /dev/stderr; exit 3`, "env": object{"MINE": "m"}, "cwd": "~", "stdin": "fed"})
	equal(t, fmt.Sprint(r.Stdout, "|", r.Stderr, *r.ExitCode), "s m /home/user 1000\nfed|oops\n3")
	equal(t, b.run(object{"argv": []string{"echo", "$HOME; *"}}).Stdout, "$HOME; *\n")
	equal(t, *b.run(object{"argv": []string{"no-such-program"}}).ExitCode, 127)
	equal(t, b.run(object{"command": "wc -c", "stdin": strings.Repeat("x", 900_000)}).Stdout, "900000\n")
	equal(t, b.run(object{"command": `printf '\xff\0'`, "encoding": "base64"}).Stdout, "/wA=")
	equal(t, b.shell("cat; sleep 600 & echo left behind"), "left behind")

	r = b.run(object{"command": "sleep 600", "timeout": 0.2})
	equal(t, fmt.Sprint(r.TimedOut, " ", r.Signal, " ", *r.ExitCode), "true SIGKILL 137")

	r = b.run(object{"command": "echo head; head -c 20000000 /dev/zero; echo tail", "max_output_bytes": 10, "timeout": 90})
	equal(t, r.Stdout, "head\n\n[… 20000000 bytes left out …]\ntail\n")
	equal(t, r.Truncated, true)

	b.call("POST", "commands", object{}).Expect(400, "command")
	b.call("POST", "commands", object{"command": "true", "cwd": "missing"}).Expect(400, "missing")
	b.call("POST", "commands", object{"command": "true", "env": object{"A=B": ""}}).Expect(400, "A=B")
	b.call("POST", "commands", object{"command": strings.Repeat("x", 200_000)}).Expect(400, "128 KiB")
	b.call("GET", "commands/none/output", nil).Expect(404)

	left := b.open("POST", "commands", `{"command": "exec sleep 600", "stream": true, "timeout": 0}`)
	var started struct{ PID int }
	must(t, json.Unmarshal([]byte(nextEvent(t, bufio.NewReader(left)).data), &started))
	must(t, left.Close())
	harness.Eventually(t, "a command ends with its caller", func() bool { return b.shell(fmt.Sprintf("test -e /proc/%d; echo $?", started.PID)) == "1" })
}

func TestStreamLosesNothingAtCheckpoints(t *testing.T) {
	b := newBox(t, nil)
	var want strings.Builder
	for i := range 1_000_000 {
		fmt.Fprintf(&want, "é€%d\n", i+1)
	}
	events := bufio.NewReader(b.open("POST", "commands", `{"command": "seq -f é€%.0f 1000000", "stream": true, "timeout": 90}`))
	var all strings.Builder
	copied := make(chan error)
	go func() { _, err := io.Copy(&all, events); copied <- err }()
	b.checkpoint()
	b.call("POST", "hibernate", nil).Expect(200)
	must(t, <-copied)
	got, last := textUntilExit(t, bufio.NewReader(strings.NewReader(all.String())))
	equal(t, last.name, "exit")
	equal(t, len(got), want.Len())
	equal(t, got, want.String())
}

func TestBackgroundCommandsOutliveTheGateway(t *testing.T) {
	g := harness.Start(t)
	b := box{t, g, g.Session(t, nil)}
	echo := b.background(object{"command": "cat", "keep_stdin": true, "stdin": "one\n"})
	sleeper, flood := b.background(object{"command": "sleep 600"}), b.background(object{"command": "head -c 9000000 /dev/zero; echo end"})
	harness.Eventually(t, "the flood ends unread", func() bool { return !b.read(flood).Running })
	r := b.read(flood + "/output?max_output_bytes=8")
	if r.Dropped < 6_000_000 || !strings.HasSuffix(r.Stdout, "end\n") || r.NextOffset != 9_000_004 {
		t.Fatalf("the flood's output is %+v", r)
	}

	g.Kill()
	g.Run(t)
	b.call("POST", echo+"/input", "two\n").Expect(204)
	b.call("POST", "hibernate", nil).Expect(200)
	b.call("POST", echo+"/input?eof=true", "three\n").Expect(204)
	equal(t, b.read(echo+"/output?wait=true").Stdout, "one\ntwo\nthree\n")
	rest, last := textUntilExit(t, bufio.NewReader(b.open("GET", echo+"/output", "", "Accept", "text/event-stream", "Last-Event-ID", "4")))
	equal(t, rest+last.name+last.id, "two\nthree\nexit14")
	b.call("POST", echo+"/input", "late").Expect(409, "ended")

	equal(t, len(b.call("GET", "commands", nil).Expect(200).Object()["commands"].([]any)), 3)
	b.call("POST", sleeper+"/signal", object{"signal": "nope"}).Expect(400)
	b.call("POST", sleeper+"/signal", object{"signal": "term"}).Expect(204)
	equal(t, b.read(sleeper+"/output?wait=true").Signal, "SIGTERM")
	b.call("DELETE", sleeper, nil).Expect(204)
	b.call("GET", sleeper, nil).Expect(404)

	b.shell("touch keep")
	b.background(object{"command": "sleep 600"})
	b.call("POST", "restart", nil).Expect(200)
	equal(t, b.shell("cat /proc/*/comm | grep -c sleep || true"), "0")
}
