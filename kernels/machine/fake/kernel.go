package fake

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/sandbox/link"
)

// A cell's code is commands, with ";" between them. $NAME stands for a variable.
//
//	set NAME VALUE     add NAME NUMBER    write FILE TEXT
//	print TEXT         read FILE          show (all variables and files, on one line)
//	sleep DURATION     input NAME         effect NAME (on the world, which counts it)
//	fail [NAME TEXT]   crash              exit
//	getpass NAME       as input, for a password
//	ignore             from here on, interrupts do nothing
//	finally DURATION   from here on, an interrupt takes that long to end the cell
//	%checkpoint NAME   %rollback NAME     %checkpoints
//	%undo COUNT        %redo COUNT        fill SLICES (memory for Prepare to move)
//	thread             from here on, the kernel doesn't say that it is still

const kernelInfo = `{"status":"ok","protocol_version":"5.3","implementation":"fake","language_info":{"name":"fake"}}`

type kernel struct {
	session   string
	exit      *link.Exit
	variables map[string]string
	secrets   []string
	count     int
	hasThread bool
	queue     []*wire.Message
	cell      cell
}

// A cell is the one that runs, or zero.
type cell struct {
	request  *wire.Message
	code     string
	commands []string // those that are left
	sleep    time.Duration
	input    string // the variable that waits for one

	errorText         string
	ignoresInterrupts bool
	finally           time.Duration
	changed           []string
	actions           []map[string]string
}

func (k *kernel) clone() *kernel {
	if k == nil {
		return nil
	}
	c := *k
	c.variables, c.queue = maps.Clone(k.variables), slices.Clone(k.queue)
	c.cell.changed, c.cell.actions = slices.Clone(k.cell.changed), slices.Clone(k.cell.actions)
	return &c
}

func (s *Sandbox) startKernel() {
	if s.carrier != nil { // a real link is one connection, so no earlier frame comes after this request
		s.carrier.cut()
	}
	s.exit(link.Exit{Signal: "SIGKILL"})
	s.kernel, s.isFrozen = &kernel{session: s.world.newID("kernel"), variables: map[string]string{}}, false
}

func (s *Sandbox) exit(how link.Exit) {
	if !s.hasKernel() {
		return
	}
	s.report(Died)
	s.kernel.exit = &how
	s.reschedule()
	s.send(link.JSONFrame(link.KindExit, how))
	for _, asker := range s.asks {
		asker.close()
	}
}

func (s *Sandbox) take(m *wire.Message) {
	switch k := s.kernel; {
	case !s.hasKernel():
	case m.Channel == wire.Stdin && k.cell.input != "":
		s.set(k.cell.input, wire.Text(m.Content, "value"))
		k.cell.input = ""
	case m.Channel != wire.Stdin:
		k.queue = append(k.queue, m)
	}
	s.proceed()
}

func (s *Sandbox) interrupt() {
	if !s.hasKernel() || s.kernel.cell.request == nil {
		return
	}
	s.report(Interrupted)
	if c := &s.kernel.cell; !c.ignoresInterrupts {
		s.stopAlarm()
		c.commands, c.input, c.sleep, c.finally = []string{"fail KeyboardInterrupt"}, "", c.finally, 0
		s.proceed()
	}
}

func (s *Sandbox) canRun() bool { return s.hasKernel() && s.resumed == nil && !s.isFrozen }

// proceed runs the kernel until it has to wait.
func (s *Sandbox) proceed() {
	defer s.reschedule()
	for s.canRun() {
		switch k, c := s.kernel, &s.kernel.cell; {
		case c.sleep > 0 || c.input != "" || (c.request == nil && len(k.queue) == 0):
			return
		case c.request == nil:
			request := k.queue[0]
			k.queue = k.queue[1:]
			s.begin(request)
		case len(c.commands) == 0:
			s.finish("")
		default:
			command := c.commands[0]
			c.commands = c.commands[1:]
			s.run(command)
		}
	}
}

// reschedule lets a sleep's time pass only while the kernel can run.
func (s *Sandbox) reschedule() {
	if !s.canRun() {
		s.stopAlarm()
		return
	}
	c := &s.kernel.cell
	if s.alarm != nil || c.sleep <= 0 {
		return
	}
	s.alarmAt = time.Now().Add(c.sleep)
	s.alarm = time.AfterFunc(c.sleep, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.stopAlarm()
		s.proceed()
	})
}

func (s *Sandbox) stopAlarm() {
	if s.alarm != nil {
		s.alarm.Stop()
		s.alarm, s.kernel.cell.sleep = nil, time.Until(s.alarmAt)
	}
}

func (s *Sandbox) begin(request *wire.Message) {
	k := s.kernel
	s.status(request, "busy")
	switch request.Type {
	case "execute_request":
		k.count++
		code := wire.Text(request.Content, "code")
		k.cell = cell{request: request, code: code, commands: strings.Split(code, ";")}
		s.report(Began)
		s.emit(wire.IOPub, "execute_input", request, map[string]any{"code": code, "execution_count": k.count})
		return
	case "kernel_info_request":
		s.emit(request.Channel, "kernel_info_reply", request, wire.Edit([]byte(kernelInfo), nil))
	default:
		if session := wire.Text(request.Content, "session"); session != "" { // a renewal
			k.session = session
		}
		if name, isRequest := strings.CutSuffix(request.Type, "_request"); isRequest {
			s.emit(request.Channel, name+"_reply", request, map[string]any{"status": "ok", "still": !k.hasThread})
		}
	}
	s.status(request, "idle")
}

func (s *Sandbox) run(command string) {
	k, c := s.kernel, &s.kernel.cell
	verb, rest, _ := strings.Cut(strings.TrimSpace(os.Expand(command, func(name string) string { return k.variables[name] })), " ")
	name, value, _ := strings.Cut(rest, " ")
	var err error
	switch verb {
	case "":
	case "set":
		s.set(name, value)
	case "add":
		old, _ := strconv.Atoi(k.variables[name]) // a new one is 0
		var more int
		more, err = strconv.Atoi(value)
		s.set(name, strconv.Itoa(old+more))
	case "write":
		s.files[name] = value
	case "print":
		s.print(rest)
	case "read":
		s.print(s.files[name])
	case "show":
		s.print(listed(k.variables) + "|" + listed(s.files))
	case "sleep":
		c.sleep, err = time.ParseDuration(rest)
	case "input", "getpass":
		c.input = name
		s.emit(wire.Stdin, "input_request", c.request, map[string]any{"prompt": name, "password": verb == "getpass"})
	case "effect":
		s.world.affect(name)
	case "fail":
		if name == "" {
			name = "Failure"
		}
		c.errorText = value
		s.finish(name)
	case "crash":
		s.exit(link.Exit{Signal: "SIGSEGV"})
	case "exit":
		s.exit(link.Exit{})
	case "ignore":
		c.ignoresInterrupts = true
	case "finally":
		c.finally, err = time.ParseDuration(rest)
	case "fill":
		s.slices, err = strconv.Atoi(rest)
	case "thread":
		k.hasThread = true
	case "%checkpoint", "%checkpoints", "%rollback", "%undo", "%redo":
		c.actions = append(c.actions, map[string]string{"action": verb[1:], "name": rest})
	default:
		err = fmt.Errorf("no command %q", verb)
	}
	if err != nil {
		s.finish("SyntaxError")
	}
}

func listed(table map[string]string) string {
	var items []string
	for _, name := range slices.Sorted(maps.Keys(table)) {
		items = append(items, name+"="+table[name])
	}
	return strings.Join(items, " ")
}

func (s *Sandbox) set(name, value string) {
	k := s.kernel
	if k.variables[name] = value; !slices.Contains(k.cell.changed, name) {
		k.cell.changed = append(k.cell.changed, name)
	}
}

func (s *Sandbox) print(text string) {
	s.emit(wire.IOPub, "stream", s.kernel.cell.request, map[string]string{"name": "stdout", "text": text + "\n"})
}

// finish ends the cell, with an error of that name if there is one.
func (s *Sandbox) finish(failure string) {
	k, c := s.kernel, s.kernel.cell
	content := map[string]any{"status": "ok", "execution_count": k.count}
	if failure != "" {
		content["status"], content["ename"], content["evalue"], content["traceback"] = "error", failure, c.errorText, []string{failure}
		s.emit(wire.IOPub, "error", c.request, content)
	}
	var changed []map[string]string
	for _, name := range c.changed {
		changed = append(changed, map[string]string{"name": name, "type": "str", "preview": k.variables[name]})
	}
	reply := wire.New(wire.Shell, "execute_reply", k.session, c.request, content)
	reply.Metadata = wire.Edit(nil, map[string]any{"cellblock": map[string]any{"variables": map[string]any{"set": changed}, "actions": c.actions}})
	s.forward(reply)
	s.status(c.request, "idle")
	s.report(Ended)
	k.cell = cell{}
}

func (s *Sandbox) status(parent *wire.Message, state string) {
	if parent.Session != link.AskSession {
		s.emit(wire.IOPub, "status", parent, map[string]string{"execution_state": state})
	}
}

func (s *Sandbox) emit(channel wire.Channel, msgType string, parent *wire.Message, content any) {
	s.forward(wire.New(channel, msgType, s.kernel.session, parent, content))
}

func (s *Sandbox) forward(m *wire.Message) {
	frame := link.Frame{Kind: link.KindMessage, Parts: m.Parts()}
	if m.Channel == wire.IOPub || wire.Text(m.Parent, "session") != link.AskSession {
		s.send(frame)
	} else if asker := s.asks[m.ParentID]; asker != nil {
		_ = link.WriteFrame(asker, frame) // it may have given up
		asker.close()
		delete(s.asks, m.ParentID)
	}
}

func (s *Sandbox) report(what Happening) {
	if watch := s.world.Watch; watch != nil {
		watch(Event{Machine: s.id, Code: s.kernel.cell.code, What: what})
	}
}
