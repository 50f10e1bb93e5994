package mcp

import (
	"context"
	"fmt"
	"strings"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/internal/render"
)

const askForInfo = "For the session's working directory, packages, limits and network access, call the session tool with the action info."

// surroundings are what a model should know of a session before it runs anything there.
type surroundings struct {
	client.Environment
	// rules are its limits and network.
	rules   string
	hasSudo bool
}

func surroundingsOf(ctx context.Context, session *client.Session, info *client.SessionInfo) (surroundings, error) {
	environment, err := session.Environment(ctx)
	if err != nil {
		return surroundings{}, err
	}
	return surroundings{*environment, describeRules(info.Limits, info.Network), info.Sudo}, nil
}

// surroundings are those of the connection's session, which it doesn't make.
func (s *sessions) surroundings(ctx context.Context) (surroundings, error) {
	ctx, cancel := context.WithTimeout(ctx, errandTimeout)
	defer cancel()
	s.mu.Lock()
	session := s.present()
	s.mu.Unlock()
	if session != nil {
		info, err := session.Info(ctx)
		if err != nil {
			return surroundings{}, err
		}
		return surroundingsOf(ctx, session, info)
	}
	environment, err := s.gateway.Environment(ctx, &client.CreateOptions{Image: s.options.Image, Workspace: s.options.Workspace})
	if err != nil {
		return surroundings{}, err
	}
	profiles, err := s.gateway.Profiles(ctx)
	found := surroundings{Environment: *environment, hasSudo: s.options.Sudo}
	for _, profile := range profiles {
		if profile.Name == s.options.Profile || (s.options.Profile == "" && profile.Default) {
			found.rules = describeRules(profile.Limits, profile.Network) + fmt.Sprintf(" Undo steps kept: %d.", profile.UndoSteps)
		}
	}
	return found, err
}

// about is the end of a tool's description. The packages and the rules are told once, where they are of most use.
func (s surroundings) about(tool string) string {
	switch {
	case tool == "run_code" && !s.HasKernel:
		return "This connection's session has no kernel, so use run_command in it."
	case tool == "run_code" || (tool == "run_command" && !s.HasKernel):
		return s.String()
	case tool == "run_command":
		return s.place() + " run_code's description has the packages, limits and network access."
	}
	return ""
}

func (s surroundings) place() string {
	text := "The working directory is " + render.Line(s.Dir, 200) + "."
	if s.hasSudo {
		return text + " sudo works, with no password."
	}
	return text + " There is no sudo."
}

func (s surroundings) String() string {
	parts := []string{"There is no kernel.", s.place()}
	if s.HasKernel {
		parts[0] = "Language: " + render.Line(s.Language, 40) + "."
	}
	var packages []string
	for _, p := range s.Packages {
		packages = append(packages, render.Line(p.Name+" "+p.Version, 60))
	}
	if len(packages) > 0 {
		parts = append(parts, "Installed, among others: "+strings.Join(packages, ", ")+".")
	}
	if s.Start != "" {
		parts = append(parts, "It begins with this in the background: "+render.Line(s.Start, 200)+".")
	}
	return strings.Join(append(parts, s.rules), " ")
}

func describeRules(l client.Limits, network client.Network) string {
	var limits []string
	add := func(isSet bool, format string, value any) {
		if isSet {
			limits = append(limits, fmt.Sprintf(format, value))
		}
	}
	add(l.CPUs > 0, "%v CPUs", l.CPUs)
	add(l.MemoryBytes > 0, "%s of memory", render.Bytes(l.MemoryBytes))
	add(l.DiskBytes > 0, "%s of disk", render.Bytes(l.DiskBytes))
	add(l.FileBytes > 0, "%s in one file", render.Bytes(l.FileBytes))
	add(l.Processes > 0, "%d processes and threads", l.Processes)
	add(l.OpenFiles > 0, "%d open files", l.OpenFiles)
	add(l.ExecutionSeconds > 0, "%.0f s for one cell", l.ExecutionSeconds)
	add(l.CPUSeconds > 0, "%.0f s of CPU time in all", l.CPUSeconds)
	add(l.CodeBytes > 0, "%s of code in one cell", render.Bytes(l.CodeBytes))
	add(l.OutputBytes > 0, "%s of output from one cell", render.Bytes(l.OutputBytes))
	add(l.IdleSeconds > 0, "deleted after %.0f s unused", l.IdleSeconds)
	add(l.LifetimeSeconds > 0, "deleted %.0f s after its start", l.LifetimeSeconds)
	reach := "There is no network access, so nothing can be downloaded or installed."
	if len(network.Allow) > 0 {
		reach = "The network reaches only: " + render.Line(strings.Join(network.Allow, ", "), 1000) + "."
	}
	return "Limits: " + strings.Join(limits, ", ") + ". " + reach
}
