package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/internal/render"
)

func parsePort(text string) (int, error) {
	port, err := strconv.ParseUint(strings.TrimSpace(text), 10, 16)
	if err != nil || port == 0 {
		return 0, misuse("a port is a number from 1 to 65535, not %.40q", text)
	}
	return int(port), nil
}

func portCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "port SESSION [PORT|all]", Aliases: []string{"ports"},
		Short: "Open a session's port and print its URL, or list its ports",
	}
	var options client.PortOptions
	flags := command.Flags()
	flags.BoolVar(&options.Public, "public", false, "let in anyone who knows the address")
	flags.StringVar(&options.Host, "host", "", "the Host `header` that the server gets; ${HOST} is the browser's (default localhost:${PORT})")
	flags.BoolVar(&options.HTTPS, "https", false, "the server speaks TLS")
	closes := flags.Bool("close", false, "close the port instead")
	return onSession(2, command, func(c *call, session *client.Session) error {
		switch hasOptions := options != (client.PortOptions{}); {
		case *closes && hasOptions:
			return misuse("--close takes no other option")
		case len(c.args) == 0 && (*closes || hasOptions):
			return misuse("name the port, or all")
		case len(c.args) == 0:
			return c.listPorts(session)
		case c.args[0] == "all" && *closes:
			return session.CloseAllPorts(c)
		case c.args[0] == "all":
			if err := session.OpenAllPorts(c, &options); err != nil {
				return err
			}
			return c.listPorts(session)
		}
		number, err := parsePort(c.args[0])
		if err != nil {
			return err
		} else if *closes {
			return session.ClosePort(c, number)
		}
		port, err := session.OpenPort(c, number, &options)
		if err != nil {
			return err
		} else if c.isJSON {
			return c.printJSON(port)
		}
		if _, err = fmt.Fprintln(c.stdout, render.Line(port.URL, 1000)); !port.Listening {
			c.note("Nothing is listening on port %d yet.", number)
		}
		return err
	})
}

// listPorts doesn't use printList, which would cut a URL short.
func (c *call) listPorts(session *client.Session) error {
	ports, err := session.Ports(c)
	if err != nil {
		return err
	} else if c.isJSON {
		return c.printJSON(ports)
	}
	table := tabwriter.NewWriter(c.stdout, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "PORT\tLISTENING\tACCESS\tURL") // Flush reports it
	for _, port := range ports {
		listening, access := "no", "closed"
		if port.Listening {
			listening = "yes"
		}
		if port.Public {
			access = "public"
		} else if port.URL != "" {
			access = "private"
		}
		_, _ = fmt.Fprintf(table, "%d\t%s\t%s\t%s\n", port.Port, listening, access, render.Line(port.URL, 1000))
	}
	return table.Flush()
}

func forwardCommand() *cobra.Command {
	command := &cobra.Command{Use: "forward SESSION PORT", Short: "Carry TCP connections from a port of this machine to a session's, until interrupted"}
	listen := command.Flags().String("listen", "", "the local `port`, or HOST:PORT; 0 picks one (default: the same port, on 127.0.0.1)")
	return onSession(2, command, func(c *call, session *client.Session) error {
		if len(c.args) == 0 {
			return misuse("usage: %s", command.UseLine())
		}
		port, err := parsePort(c.args[0])
		if err != nil {
			return err
		}
		address := strings.TrimSpace(*listen)
		if address == "" {
			address = strconv.Itoa(port)
		}
		if !strings.Contains(address, ":") {
			address = "127.0.0.1:" + address
		}
		if _, err := session.Info(c); err != nil {
			return err
		}
		listener, err := net.Listen("tcp", address)
		if err != nil {
			return fmt.Errorf("%w; choose another port with --listen", err)
		}
		defer listener.Close()
		if c.isJSON {
			err = c.printJSON(map[string]any{"address": listener.Addr().String(), "port": port})
		} else {
			_, err = fmt.Fprintf(c.stdout, "Forwarding %s to port %d of the session\n", listener.Addr(), port)
		}
		if err != nil {
			return err
		}
		return c.forwardAll(listener, session, port)
	})
}

// forwardAll goes on until it is interrupted, or the session or the token is gone.
func (c *call) forwardAll(listener net.Listener, session *client.Session, port int) error {
	var connections sync.WaitGroup
	defer connections.Wait()
	ctx, stop := context.WithCancelCause(c)
	defer stop(nil)
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	var noting sync.Mutex
	for {
		local, err := listener.Accept()
		switch {
		case c.Err() != nil:
			return nil
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case err != nil:
			return err
		}
		connections.Go(func() {
			err := forward(ctx, local.(*net.TCPConn), session, port)
			if errors.Is(err, client.ErrNotFound) || errors.Is(err, client.ErrUnauthorized) {
				stop(err)
			} else if err != nil && ctx.Err() == nil {
				noting.Lock()
				defer noting.Unlock()
				c.note("A connection was refused: %v", err)
			}
		})
	}
}

// forward fails only if it can't connect. A later break on either side resets the other.
func forward(ctx context.Context, local *net.TCPConn, session *client.Session, port int) error {
	defer local.Close()
	remote, err := session.DialPort(ctx, port)
	if err != nil {
		_ = local.SetLinger(0)
		return err
	}
	defer remote.Close()
	cut := func() { _, _, _ = local.SetLinger(0), local.Close(), remote.Close() }
	defer context.AfterFunc(ctx, cut)()
	pour := func(to io.Writer, from io.Reader, closeWrite func() error) {
		if _, err := io.Copy(to, from); err != nil {
			cut()
		} else {
			_ = closeWrite() // a peer that has left needs no telling
		}
	}
	var pouring sync.WaitGroup
	pouring.Go(func() { pour(remote, local, remote.CloseWrite) })
	pour(local, remote, local.CloseWrite)
	pouring.Wait()
	return nil
}
