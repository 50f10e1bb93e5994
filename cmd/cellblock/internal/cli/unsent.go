package cli

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/internal/rawjson"
	"github.com/cellblock/cellblock/internal/render"
)

// The bounds on a search of a sandbox's text for local files' names.
const (
	maxMentions = 2000
	maxUnsent   = 5
)

var (
	missingPattern = regexp.MustCompile(`(?i)no such file|not found|n[o']t exist|non-?existent|no module named|(can ?not|can't|could ?n[o']t|unable to|failed to) (open|find|access|read|load|stat)`)
	quotedPattern  = regexp.MustCompile("'([^'\\n]+)'|\"([^\"\\n]+)\"|[‘`]([^’'`\\n]+)[’'`]")
)

// mentions gives what may be the names of files that outputs complain of.
func mentions(outputs []client.Output) (names []string) {
	quoted := func(text string) (found []string) {
		for _, match := range quotedPattern.FindAllStringSubmatch(text, maxMentions) {
			found = append(found, match[1]+match[2]+match[3])
		}
		return found
	}
	for _, output := range outputs {
		for line := range strings.Lines(output.Text + "\n" + output.ErrorValue) {
			if len(names) > maxMentions || len(line) > 4096 || !missingPattern.MatchString(line) {
				continue
			}
			for _, name := range quoted(line) {
				if names = append(names, name); output.ErrorName == "ModuleNotFoundError" {
					names = append(names, name+".py")
				}
			}
			// As in "cat: sales: No such file" and "sales.csv not found."
			for word := range strings.FieldsSeq(line) {
				if name := strings.TrimRight(word, ":,."); strings.ContainsAny(name, "./") || strings.HasSuffix(word, ":") {
					names = append(names, name)
				}
			}
		}
		// Some libraries fail without naming the file, which the traceback's code then does.
		for _, name := range quoted(render.WithoutColours(strings.Join(output.Traceback, "\n"))) {
			if len(names) <= maxMentions && filepath.Ext(name) != "" {
				names = append(names, name)
			}
		}
	}
	return names
}

// unsent gives the local files that outputs complain of, and that were not sent.
func (s *upload) unsent(outputs []client.Output, written []client.FileChange) (paths []string) {
	inSandbox := filepath.Join(workspaceDir, s.dir())
	for _, name := range mentions(outputs) {
		if strings.HasPrefix(name, workspaceDir+"/") {
			name = relative(inSandbox, name)
		}
		// The code chose the name, and must not talk anyone into sending what is not a project's.
		name = filepath.Clean(name)
		above := strings.TrimPrefix(strings.TrimPrefix(name, "../"), "../")
		if !filepath.IsLocal(above) || above == "." || (name != ".env" && strings.Contains("/"+above, "/.")) {
			continue
		}
		local := filepath.Join(s.base, name)
		isWritten := slices.ContainsFunc(written, func(f client.FileChange) bool { return f.Size > 0 && f.Path == filepath.Join(inSandbox, name) })
		if _, err := os.Stat(local); err == nil && !s.has(local) && !isWritten && !slices.Contains(paths, local) && len(paths) < maxUnsent {
			paths = append(paths, local)
		}
	}
	return paths
}

// adviseWith names --with for each local file that the code seems to have missed.
func (c *call) adviseWith(s *upload, outputs []client.Output, written []client.FileChange) {
	for _, name := range s.unsent(outputs, written) {
		if here, err := absolute("."); err == nil && isWithin(s.base, here) {
			name = relative(here, name)
		}
		c.note("%s is on this machine, and no file goes into a sandbox unasked. To send it, add --with %s", name, render.ShellWord(name))
	}
}

// errorsAndStreams gives a notebook's errors and streams.
func errorsAndStreams(notebook []byte) (outputs []client.Output) {
	for cell := range rawjson.Items(rawjson.Field(notebook, "cells")) {
		for saved := range rawjson.Items(rawjson.Field(cell, "outputs")) {
			var output client.Output
			if kind := rawjson.Text(rawjson.Field(saved, "output_type")); (kind == "error" || kind == "stream") && json.Unmarshal(saved, &output) == nil {
				outputs = append(outputs, output)
			}
		}
	}
	return outputs
}
