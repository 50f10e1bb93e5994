package link

import (
	"context"
	"errors"
	"net"
)

// The operations of a guest that has a root. An older one would pass over KernelSpec.AsRoot, and so
// must not know the operation either.
const (
	OpRootCommand Op = "root_command"
	OpRootFiles   Op = "root_files"
	OpRootMirror  Op = "root_mirror"
	// OpHadRoot answers, in HasFiles, whether anything has run as root among the sandbox's files.
	OpHadRoot Op = "had_root"
)

var rootOps = map[Op]Op{OpCommand: OpRootCommand, OpFiles: OpRootFiles, OpMirror: OpRootMirror}

// AsRoot gives the request that has root do what this one has the user do. One that starts no
// process is the same for both.
func (r Request) AsRoot() Request {
	if op, isKnown := rootOps[r.Op]; isKnown && r.Kernel != nil {
		spec := *r.Kernel
		r.Op, r.Kernel, spec.AsRoot = op, &spec, true
	}
	return r
}

// HadRoot reports whether the sandbox's files may have changed where the user can't write.
func (l *Listener) HadRoot(ctx context.Context) (bool, error) {
	response, err := l.call(ctx, Request{Op: OpHadRoot})
	if errors.Is(err, ErrUnknownOp) {
		return false, nil
	}
	return response.HasFiles, err
}

// LacksRoot is true of a guest that is from before root.
func (l *Listener) LacksRoot(ctx context.Context) bool {
	_, err := l.call(ctx, Request{Op: OpHadRoot})
	return errors.Is(err, ErrUnknownOp)
}

// A Question is what a Target asks in place of naming a host.
type Question string

// The questions.
const (
	// MaySudo is asked at each sudo. The guest keeps no answer, so a restored sandbox obeys its new session.
	MaySudo Question = "sudo"
	// WhichApt asks for the Answer's Apt.
	WhichApt Question = "apt"
)

// Apt is what root's apt needs in an image that has no sources of its own.
type Apt struct {
	// Sources has a sources.list for each of Debian's code names.
	Sources  map[string]string `json:"sources"`
	Settings string            `json:"settings,omitempty"`
}

// HandleQuestions says who answers the guest's questions from now on.
func (l *Listener) HandleQuestions(answer func(Question) Answer) { l.questions.Store(&answer) }

func (l *Listener) answer(stream net.Conn, question Question) {
	answer := Answer{Error: "this sandbox belongs to no session", IsEarly: true}
	if handler := l.questions.Load(); handler != nil {
		answer = (*handler)(question)
	}
	_ = WriteJSON(stream, answer) // the guest asks again
}
