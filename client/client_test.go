package client_test

import (
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/e2e/harness"     //nolint:depguard // the examples run on a real gateway
	"github.com/cellblock/cellblock/internal/policy" //nolint:depguard // to hold Limits to the server's
)

// beforeTests lets the harness start a gateway for the examples, which have no testing.T.
type beforeTests struct{ testing.TB }

func (beforeTests) Helper()                           {}
func (beforeTests) Fatal(args ...any)                 { log.Fatal(args...) }
func (beforeTests) Fatalf(format string, args ...any) { log.Fatalf(format, args...) }

func TestMain(m *testing.M) {
	check(errors.Join(os.Setenv("CELLBLOCK_URL", harness.Shared(beforeTests{}).URL), os.Setenv("CELLBLOCK_TOKEN", harness.Token)))
	harness.Main(m)
}

func create(t *testing.T, gateway *client.Client, o *client.CreateOptions) *client.Session {
	session := must(gateway.Create(t.Context(), o))
	harness.Shared(t).Own(t, session.ID())
	return session
}

func same(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, want %+v", got, want)
	}
}

func is(t *testing.T, err, kind error) {
	t.Helper()
	if !errors.Is(err, kind) {
		t.Fatalf("got the error %v, want %v", err, kind)
	}
}

func TestLimitsAreTheServers(t *testing.T) {
	names := func(limits reflect.Type) (names []string) {
		for field := range limits.Fields() {
			names = append(names, strings.TrimSuffix(field.Tag.Get("json"), ",omitempty")+" "+field.Type.Kind().String())
		}
		return names
	}
	same(t, names(reflect.TypeFor[client.Limits]()), names(reflect.TypeFor[policy.Limits]()))
}

// flaky breaks each stream of events at a random byte.
type flaky struct {
	random *rand.Rand
	breaks int
}

func (f *flaky) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := http.DefaultTransport.RoundTrip(r)
	if err == nil && r.Header.Get("Accept") == "text/event-stream" && f.breaks > 0 {
		f.breaks--
		response.Body = struct {
			io.Reader
			io.Closer
		}{io.LimitReader(response.Body, f.random.Int64N(600)), response.Body}
	}
	return response, err
}

func TestBrokenStreamsResumeWithNothingLostOrRepeated(t *testing.T) {
	t.Parallel()
	transport := &flaky{rand.New(rand.NewPCG(1, 2)), 5}
	session := create(t, must(client.New(harness.Shared(t).URL, &client.Options{Token: harness.Token, HTTPClient: &http.Client{Transport: transport}})), nil)
	var got, want strings.Builder
	for i := range 40 {
		fmt.Fprintln(&want, i)
	}
	must(session.Execute(t.Context(), "for i in range(40): display(i)", &client.ExecuteOptions{OnOutput: func(o client.Output) { fmt.Fprintln(&got, o.TextAs("text/plain")) }}))
	same(t, []any{got.String(), transport.breaks}, []any{want.String(), 0})

	got.Reset()
	transport.breaks = 5
	must(must(session.StartCommand(t.Context(), "for i in {0..39}; do echo $i >&$((1 + i % 2)); sleep 0.01; done 2>&1", nil)).Follow(t.Context(), &got, io.Discard))
	same(t, []any{got.String(), transport.breaks < 5}, []any{want.String(), true})
}

// mocked gives a session of a gateway that handler stands in for.
func mocked(t *testing.T, handler http.HandlerFunc) *client.Session {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return must(client.New(server.URL, nil)).Session("mock")
}

func TestAWaitEndsAtAFinalRefusal(t *testing.T) {
	t.Parallel()
	for _, onOutput := range []func(client.Output){nil, func(client.Output) {}} {
		var calls atomic.Int32
		_, err := mocked(t, func(w http.ResponseWriter, _ *http.Request) {
			body := fmt.Sprintf(`{"status": 429, "message": "over quota", "final": %t}`, calls.Add(1) > 1)
			if onOutput == nil {
				http.Error(w, body, http.StatusTooManyRequests)
			} else {
				fmt.Fprintf(w, "event: error\ndata: %s\n\n", body)
			}
		}).Execution("refused").Follow(t.Context(), onOutput)
		is(t, err, client.ErrBusy)
		same(t, calls.Load(), int32(2))
	}
}

func TestInputIsSentAgainOnlyIfNoneWasTaken(t *testing.T) {
	t.Parallel()
	statuses, bodies := []int{429, 429, 204, 429, 204, 503}, make(chan string, 10)
	command := mocked(t, func(w http.ResponseWriter, r *http.Request) {
		bodies <- string(must(io.ReadAll(r.Body))) + r.URL.RawQuery
		w.WriteHeader(statuses[len(bodies)-1])
	}).Command("slow")
	check(command.Feed(t.Context(), strings.NewReader("a")))
	check(command.CloseStdin(t.Context()))
	is(t, command.Feed(t.Context(), strings.NewReader("b")), client.ErrBusy)
	same(t, len(bodies), len(statuses))
	for _, want := range []string{"a", "a", "a", "eof=true", "eof=true", "b"} {
		same(t, <-bodies, want)
	}
}

func TestATerminalOutlivesRefusedInput(t *testing.T) {
	t.Parallel()
	ctx, session := t.Context(), create(t, connect(), nil)
	terminal := must(session.OpenTerminal(ctx, &client.TerminalOptions{Command: "read; exit 5"}))
	defer terminal.Close()
	check(terminal.Resize(0, 0))
	must(io.WriteString(terminal, "\r"))
	must(io.ReadAll(terminal))
	same(t, terminal.Exit().ExitCode, 5)

	terminal = must(session.OpenTerminal(ctx, nil))
	defer terminal.Close()
	check(session.Delete(ctx))
	_, err := io.ReadAll(terminal)
	is(t, err, client.ErrNotFound)
}

func TestWaitingForACommandKeepsItsSessionAwake(t *testing.T) {
	t.Parallel()
	const script = "printf x; sleep 3600"
	for _, open := range []func(*client.Session) io.ReadCloser{
		func(session *client.Session) io.ReadCloser {
			command := must(session.StartCommand(t.Context(), script, nil))
			reader, writer := io.Pipe()
			go func() {
				_, err := command.Follow(t.Context(), writer, io.Discard)
				writer.CloseWithError(err)
			}()
			return reader
		},
		func(session *client.Session) io.ReadCloser {
			return must(session.OpenTerminal(t.Context(), &client.TerminalOptions{Command: script, KeepAwake: true}))
		},
	} {
		session := create(t, connect(), nil)
		output := open(session)
		defer output.Close()
		must(output.Read(make([]byte, 1)))
		check(session.Hibernate(t.Context()))
		harness.Eventually(t, "the session wakes", func() bool { return must(session.Info(t.Context())).State != client.StateHibernated })
	}
}

func TestExecutionsInTheBackground(t *testing.T) {
	t.Parallel()
	ctx, session := t.Context(), create(t, connect(), nil)
	once := &client.ExecuteOptions{Timeout: time.Hour, IdempotencyKey: "key"}
	running := must(session.Start(ctx, "import time; time.sleep(3600)", once))
	same(t, must(session.Start(ctx, "import time; time.sleep(3600)", once)).ID(), running.ID())
	queued := must(session.Start(ctx, "6 * 7", nil))
	same(t, must(queued.Peek(ctx)).Status, client.StatusQueued)
	queue := must(session.Queue(ctx, 1))
	same(t, []any{queue.Total, queue.Executions[0].ID, queue.Executions[0].Status, queue.Executions[0].Code}, []any{2, queued.ID(), client.StatusQueued, "6 * 7"})
	same(t, must(running.Cancel(ctx)).Status, client.StatusCancelled)
	same(t, must(session.Execution(queued.ID()).Wait(ctx)).Value, "42")

	for range 105 { // more than a page
		queued = must(session.Start(ctx, "pass", nil))
	}
	last := must(queued.Wait(ctx)).Number
	var count uint64
	for entry, err := range session.History(ctx, nil) {
		count++
		same(t, must(entry, err).Number, count)
	}
	same(t, count, last)
	check(session.Erase(ctx, last))
	same(t, must(session.HistoryEntry(ctx, last)).Erased, true)
}

func TestSettingsAndSnapshots(t *testing.T) {
	t.Parallel()
	ctx, gateway := t.Context(), connect()
	session := create(t, gateway, &client.CreateOptions{Profile: "default", Network: &client.Network{}, Record: true, Lifetime: time.Hour, Labels: map[string]string{"a": "b"}})
	info := must(session.Update(ctx, client.Changes{Labels: map[string]string{}, Lifetime: new(time.Duration(0)), Limits: &client.Limits{CodeBytes: 5000}, Network: &client.Network{}}))
	same(t, []any{info.Profile, len(info.Labels), info.Expires.IsZero(), info.Limits.CodeBytes}, []any{"default", 0, true, int64(5000)})
	same(t, must(gateway.Profiles(ctx))[0].Default, true)

	must(session.Execute(ctx, "x = 1", nil))
	same(t, must(session.Replay(ctx, nil)).Same, 1)
	point := must(session.Checkpoint(ctx, ""))
	publication := must(session.Publish(ctx, "prepared", &client.PublishOptions{Checkpoint: point.ID}))
	same(t, must(gateway.Publications(ctx))[0].Name, publication.Name)
	same(t, must(gateway.ExecuteOnce(ctx, "x", &client.OnceOptions{Image: publication.Name})).Value, "1")
	check(gateway.Unpublish(ctx, publication.Name))
	check(session.DeleteCheckpoint(ctx, point.ID))
	check(session.Restart(ctx))
	same(t, must(session.Variables(ctx)), []client.Variable{})
}

func TestFilesCommandsAndErrors(t *testing.T) {
	t.Parallel()
	ctx, gateway := t.Context(), connect()
	session := create(t, gateway, nil)
	check(session.MkdirAll(ctx, "0/b"))
	check(session.Move(ctx, "0", "false", nil))
	same(t, must(session.RunCommand(ctx, "ls false", nil)).Stdout, "b\n")
	is(t, session.Remove(ctx, "false"), client.ErrConflict)
	check(session.RemoveAll(ctx, "false"))

	command := must(session.StartCommand(ctx, "sleep 3600", nil))
	check(command.Signal(ctx, "SIGTERM"))
	same(t, must(command.Follow(ctx, io.Discard, io.Discard)).ExitCode, 143)
	same(t, must(command.Info(ctx)).Signal, "SIGTERM")
	same(t, len(must(session.Commands(ctx))) > 0, true)

	// None of these names may be taken for the route above, which deletes the session.
	for _, name := range []string{"", ".", "..", "x/../.."} {
		is(t, session.DeleteCheckpoint(ctx, name), client.ErrNotFound)
	}
	unreadable := errors.New("the disk failed")
	_, err := session.Upload(ctx, "part", iotest.ErrReader(unreadable), nil)
	same(t, err, unreadable)
	_, err = session.Execute(ctx, "1", &client.ExecuteOptions{Timeout: -time.Second})
	is(t, err, client.ErrInvalid)
	_, err = must(client.New(harness.Shared(t).URL, nil)).Session(session.ID()).OpenTerminal(ctx, nil)
	is(t, err, client.ErrUnauthorized)
}
