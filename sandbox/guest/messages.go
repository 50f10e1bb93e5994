package guest

import (
	"context"
	"io"
	"net"
	"slices"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/sandbox/link"
)

const (
	maxSecrets     = 64
	maxSecretBytes = 4 << 10
)

// serveMessages carries the pipe over stream until that breaks or is replaced.
func (g *guest) serveMessages(stream net.Conn, at link.Cursor) {
	pipe, detach := g.outbox.attach(stream, at.Epoch)
	defer detach()
	greeting := link.Greeting{Received: pipe.Received()}
	g.mu.Lock()
	k := g.kernel
	greeting.Secrets = g.secrets
	g.mu.Unlock()
	if k != nil {
		greeting.KernelInfo, greeting.KernelSession = k.identity()
		greeting.KernelPID = k.pid
		k.repeatExit()
	}
	if !respond(stream, link.Response{Greeting: greeting}, nil) {
		return
	}
	_ = pipe.Run(stream, at.Received, link.Handlers{Deliver: func(f link.Frame) error {
		g.toKernel(f)
		pipe.Acknowledge(f.Seq, false)
		return nil
	}})
}

func (g *guest) toKernel(f link.Frame) {
	if len(f.Parts) < 5 || (f.Kind != link.KindMessage && f.Kind != link.KindSecret) {
		return
	}
	if f.Kind == link.KindSecret {
		g.remember(wire.Text(f.Parts[4], "value"))
	}
	if k, err := g.runningKernel(); err == nil {
		k.send(f.Parts)
	}
}

func (g *guest) remember(secret string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if secret != "" && len(secret) <= maxSecretBytes && !slices.Contains(g.secrets, secret) {
		g.secrets = append(slices.Clone(g.secrets[max(0, len(g.secrets)+1-maxSecrets):]), secret)
	}
}

func (g *guest) serveAsk(stream net.Conn) {
	k, err := g.runningKernel()
	if !respond(stream, link.Response{}, err) {
		return
	}
	f, err := link.ReadFrame(stream)
	if err != nil {
		return
	}
	request, err := wire.FromParts(f.Parts)
	if err != nil {
		return
	}
	g.contexts.shareRenewal(request)
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		_, _ = io.Copy(io.Discard, stream) // ends when the host gives up
		cancel()
	}()
	if reply := k.ask(ctx, request); reply != nil {
		_ = link.WriteFrame(stream, link.Frame{Kind: link.KindMessage, Parts: reply.Parts()})
	}
}
