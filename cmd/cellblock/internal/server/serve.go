// Package server wires the parts of a gateway together, runs it and stops it in order.
package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"runtime"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cellblock/cellblock/cmd/cellblock/internal/datadir"
	"github.com/cellblock/cellblock/cmd/cellblock/internal/settings"
	"github.com/cellblock/cellblock/gateway"
	"github.com/cellblock/cellblock/gateway/ports"
	"github.com/cellblock/cellblock/internal/budget"
	"github.com/cellblock/cellblock/internal/render"
	"github.com/cellblock/cellblock/internal/tenants"
	"github.com/cellblock/cellblock/internal/workspace"
)

const (
	stopTimeout = 10 * time.Minute
	// lastAnswersWait lets clients hear why they are being cut off.
	lastAnswersWait = 3 * time.Second
)

func Command() *cobra.Command {
	var s settings.Settings
	command := &cobra.Command{
		Use:   "serve",
		Short: "Run the gateway",
		Long:  "Run the gateway. Each flag also has a variable: --data-dir is CELLBLOCK_DATA_DIR.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := s.Load(cmd.Flags()); err != nil {
				return err
			}
			if err := s.Check(); err != nil {
				return err
			}
			return serve(cmd.Context(), &s, cmd.OutOrStdout(), cmd.ErrOrStderr())
		},
	}
	s.Bind(command.Flags())
	return command
}

// Running is a gateway that is ready for clients.
type Running struct {
	URL string
	// ShownToken is the token as a word of the shell, or the variable that holds it.
	ShownToken string
	Workspaces *workspace.Store
}

func serve(ctx context.Context, s *settings.Settings, stdout, stderr io.Writer) error {
	return RunWhile(ctx, s, stderr, func(ctx context.Context, g Running) error {
		greet(stdout, s, g)
		<-ctx.Done()
		return nil
	})
}

// RunWhile runs the gateway for as long as use does, which must end with its context.
func RunWhile(ctx context.Context, s *settings.Settings, stderr io.Writer, use func(context.Context, Running) error) (err error) {
	var level slog.Level
	if err := level.UnmarshalText([]byte(s.LogLevel)); err != nil {
		return fmt.Errorf("log-level must be debug, info, warn or error, not %q", s.LogLevel)
	}
	log := slog.New(slog.NewTextHandler(stderr, &slog.HandlerOptions{Level: level}))
	lock, err := datadir.Lock(s.DataDir)
	if err != nil {
		return err
	}
	defer lock.Close()
	// Never touched, so it takes no memory. It spares a small heap a collection for every few MB of output.
	defer runtime.KeepAlive(make([]byte, 32<<20))
	var n node
	if n.bucket, err = datadir.OpenBucket(ctx, s.DataDir, s.S3); err == nil && n.bucket != nil {
		err = shareSecrets(ctx, s, n.bucket)
	}
	if err != nil {
		return err
	}
	// A token that the operator chose stays out of the terminal and the logs.
	shownToken := `"$CELLBLOCK_TOKEN"`
	if s.Token == "" && !s.NoToken {
		if s.Token, err = datadir.ReadOrCreate(s.DataDir, "token", tenants.NewSecret); err != nil {
			return err
		}
		shownToken = render.ShellWord(s.Token)
	}
	tokens, err := tenants.Open(s.DataDir, s.Token, log)
	if err != nil {
		return err
	}
	defer tokens.Close()
	listener, err := listen(s) // before the slow steps, so a taken port fails at once
	if err != nil {
		return err
	}
	defer listener.Close()
	if n.ports, err = ports.NewSite(s.PortDomain, urlOf(s, listener.Addr(), gateway.CleanBaseURL(s.BaseURL))); err != nil {
		return err
	}

	defer func() { err = errors.Join(err, n.close()) }()
	if err := n.open(ctx, s, log, stderr); err != nil {
		return err
	}
	handler := gateway.New(gateway.Config{
		Kernels: n.kernels, Cluster: n.cluster, Workspaces: n.workspaces, Builds: n.builds, Log: log, Tokens: tokens,
		IsOpen: s.Token == "", RequestRate: s.RequestRate, BaseURL: s.BaseURL, AllowOrigins: s.AllowOrigin,
		Budget: budget.New(int64(s.TransferMemory), s.StallTimeout.Duration()), Ports: n.ports,
	})
	if err := n.cluster.Join(ctx, handler); err != nil {
		_ = n.kernels.Close(ctx, false) // it fails only to hibernate
		n.cluster.Close(ctx)
		return err
	}
	server := &http.Server{
		Handler: handler, ReadHeaderTimeout: 30 * time.Second, IdleTimeout: 5 * time.Minute, MaxHeaderBytes: 64 << 10,
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelDebug),
	}
	serving, stopServing := context.WithCancelCause(ctx)
	go func() { stopServing(server.Serve(listener)) }()
	if err := n.machines.Prepare(ctx, n.kernels); err != nil && ctx.Err() == nil {
		log.Warn("the default image has no template, so kernels start cold", "error", err)
	}
	err = use(serving, Running{urlOf(s, listener.Addr(), handler.BaseURL()), shownToken, n.workspaces})
	if err == nil && ctx.Err() == nil {
		err = context.Cause(serving)
	}
	log.Info("stopping", "sessions", s.OnStop)
	handler.Stop()
	stopping, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopTimeout)
	defer cancel()
	if s.OnStop == "drain" {
		if err := n.cluster.Drain(stopping); err != nil {
			log.Warn("the sessions that are left will sleep here", "error", err)
		}
	}
	_ = listener.Close()
	_ = n.builds.Close() // it never fails
	n.cluster.StopReceiving()
	n.machines.StopPreparing()
	unsaved := n.kernels.Close(stopping, s.OnStop != "keep")
	handler.HangUp()
	answering, cancel := context.WithTimeout(stopping, lastAnswersWait)
	defer cancel()
	_ = server.Shutdown(answering)
	_ = server.Close()
	n.cluster.Close(answering)
	handler.Wait(answering)
	return errors.Join(err, unsaved)
}

func listen(s *settings.Settings) (net.Listener, error) {
	var config *tls.Config
	if s.TLSCert != "" {
		certificate, err := tls.LoadX509KeyPair(settings.ExpandHome(s.TLSCert), settings.ExpandHome(s.TLSKey))
		if err != nil {
			return nil, fmt.Errorf("read the TLS certificate and key: %w", err)
		}
		config = &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12}
	}
	listener, err := net.Listen("tcp", s.Listen)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another address with --listen", err)
	}
	if config != nil {
		listener = tls.NewListener(listener, config)
	}
	return listener, nil
}

func urlOf(s *settings.Settings, address net.Addr, baseURL string) string {
	host, port, _ := net.SplitHostPort(address.String()) // a TCP address always splits
	if ip := net.ParseIP(host); ip.IsUnspecified() {
		host = "localhost"
	}
	url := "http://" + net.JoinHostPort(host, port) + baseURL
	if s.TLSCert != "" {
		url = "https" + strings.TrimPrefix(url, "http")
	}
	return url
}

func greet(out io.Writer, s *settings.Settings, g Running) {
	command := "jupyter lab --gateway-url=" + render.ShellWord(g.URL)
	if !s.NoToken {
		command += " --GatewayClient.auth_token=" + g.ShownToken
	}
	_, _ = fmt.Fprintf(out, "Cellblock is listening on %s\nIts console is at %[1]s/\nTo use it from JupyterLab, run:\n\n  %s\n\n", g.URL, command)
}
