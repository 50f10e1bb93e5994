package cli

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	"golang.org/x/term"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/internal/render"
)

// What is printed can't be taken back, so widgets are printed once the code has ended.
// Until then a terminal shows the last line of the one that changed last.

// A statusLine is a terminal's last line, which the next output replaces.
type statusLine struct {
	isShown bool
	// isTaken says that the code's own text has begun the line.
	isTaken bool
}

// follow takes an output as it comes.
func (p *outputPrinter) follow(output client.Output) {
	p.clearStatus()
	if output.Widget == "" {
		p.print(output)
		if text := outputText(output); text != "" {
			p.status.isTaken = !strings.HasSuffix(text, "\n")
		}
		return
	}
	screen, isFile := p.stderr.(*os.File)
	if !isFile || p.isJSON || p.status.isTaken {
		return
	}
	if columns, _, err := term.GetSize(int(screen.Fd())); err == nil {
		text := strings.TrimRight(output.TextAs("text/plain"), "\n")
		line := render.Line(render.WithoutColours(text[strings.LastIndexByte(text, '\n')+1:]), cmp.Or(columns, 80))
		_, _ = fmt.Fprint(screen, "\x1b[?7l"+line+"\x1b[?7h") // without wrapping
		p.status.isShown = true
	}
}

func (p *outputPrinter) clearStatus() {
	if p.status.isShown {
		_, _ = fmt.Fprint(p.stderr, "\r\x1b[K")
		p.status.isShown = false
	}
}

func (p *outputPrinter) printWidgets(result *client.Result) {
	p.clearStatus()
	for _, output := range result.Outputs {
		if output.Widget != "" {
			p.print(output)
		}
	}
}
