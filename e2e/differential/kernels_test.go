package differential_test

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/e2e/harness"
)

// A kernel is one side of the comparison.
type kernel interface {
	send(harness.Message) error
	// receive waits for at most harness.Patience.
	receive() (harness.Message, error)
	interrupt() error
}

// A pair is Cellblock's kernel and a stock one, each in a new session of the same image.
type pair struct {
	cellblock, stock kernel
	sessions         []*client.Session
	isUsed           bool
}

// start replaces the pair's kernels with new ones.
func (p *pair) start(t *testing.T, g *harness.Gateway, image string) (err error) {
	p.close()
	defer func() {
		if err != nil {
			p.close()
		}
	}()
	c, err := client.New(g.URL, &client.Options{Token: harness.Token})
	if err != nil {
		return err
	}
	t.Cleanup(p.close)
	start := func(open func(*client.Session) (kernel, error)) (kernel, error) {
		session, err := c.Create(t.Context(), &client.CreateOptions{Image: image, KeepAwake: true})
		if err != nil {
			return nil, err
		}
		p.sessions = append(p.sessions, session)
		return open(session)
	}
	if p.stock, err = start(func(s *client.Session) (kernel, error) { return startStock(t.Context(), s) }); err != nil {
		return err
	}
	p.cellblock, err = start(func(s *client.Session) (kernel, error) {
		socket, err := g.TryDial(t, s.ID(), "session_id=differential")
		return gatewayKernel{s, socket}, err
	})
	return err
}

func (p *pair) close() {
	for _, session := range p.sessions {
		_ = session.Delete(context.Background()) // what is left goes with the gateway
	}
	*p = pair{}
}

// A gatewayKernel is a session's own kernel, reached as a notebook reaches it.
type gatewayKernel struct {
	session *client.Session
	socket  *harness.Socket
}

func (k gatewayKernel) send(m harness.Message) error {
	return k.socket.Conn.WriteMessage(k.socket.Encode(m))
}
func (k gatewayKernel) receive() (harness.Message, error) { return k.socket.TryRead() }
func (k gatewayKernel) interrupt() error                  { return k.session.Interrupt(context.Background()) }

//go:embed stock.py
var stockRelay string

// A stockKernel is started by stock.py. The session lends it a sandbox, and its own kernel idles.
// So a fault in the gateway's or the guest's handling of messages can't be on both sides.
type stockKernel struct {
	relay    *client.Command
	messages *json.Decoder
	output   *io.PipeWriter
}

// A relayed message has its buffers in the JSON.
type relayed struct {
	harness.Message
	Buffers [][]byte `json:"buffers"`
}

func startStock(ctx context.Context, session *client.Session) (kernel, error) {
	// The command's shell adds these two variables.
	script := "exec env -u PWD -u SHLVL python3 -c '" + strings.ReplaceAll(stockRelay, "'", `'\''`) + "'"
	relay, err := session.StartCommand(ctx, script, &client.CommandOptions{KeepStdin: true})
	if err != nil {
		return nil, err
	}
	reader, writer := io.Pipe()
	context.AfterFunc(ctx, func() { _ = reader.Close() })
	go func() {
		var log strings.Builder
		_, err := relay.Follow(ctx, writer, &log)
		writer.CloseWithError(errors.Join(fmt.Errorf("the relay has ended: %.4000s", log.String()), err))
	}()
	return stockKernel{relay, json.NewDecoder(reader), writer}, nil
}

func (k stockKernel) send(m harness.Message) error {
	line, err := json.Marshal(relayed{m, m.Buffers})
	if err != nil {
		return err
	}
	return k.feed(string(line))
}

func (k stockKernel) receive() (harness.Message, error) {
	defer time.AfterFunc(harness.Patience, func() { k.output.CloseWithError(context.DeadlineExceeded) }).Stop()
	var m relayed
	err := k.messages.Decode(&m)
	m.Message.Buffers = m.Buffers
	return m.Message, err
}

func (k stockKernel) interrupt() error { return k.feed("interrupt") }

func (k stockKernel) feed(line string) error {
	return k.relay.Feed(context.Background(), strings.NewReader(line+"\n"))
}
