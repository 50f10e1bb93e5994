package mcp

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/cellblock/cellblock/internal/render"
)

// libraryFrame matches IPython's heading for a frame of an installed package, of the standard
// library, or of compiled code. A cell's frame begins "Cell", and the user's own files are elsewhere.
var libraryFrame = regexp.MustCompile(`^File '?((?:[^\n]*/(?:site-packages|dist-packages|lib/python3\.\d+)/[^\n]*?|[^\n/~][^\n]*?\.px[di]|[^\n/~][^\n]*?\.pyx|<frozen [^\n]*?>):\d+)'?(, in [^\n(]+)?`)

// foldLibraries puts one line in place of each run of frames in libraries. It names the last,
// which is the one that raised or that called back.
func foldLibraries(traceback []string) (folded []string) {
	count := 0
	for _, entry := range traceback {
		heading := libraryFrame.FindStringSubmatch(render.WithoutColours(entry))
		if heading == nil {
			count, folded = 0, append(folded, entry)
			continue
		}
		place := render.Line(strings.TrimSpace(heading[1]+heading[2]), 300)
		if count++; count == 1 {
			folded = append(folded, "[1 library frame: "+place+"]\n")
		} else {
			folded[len(folded)-1] = fmt.Sprintf("[%d library frames, the last: %s]\n", count, place)
		}
	}
	return folded
}
