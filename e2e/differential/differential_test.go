// Package differential_test runs the same programs on Cellblock's kernel and on the image's
// stock ipykernel, and compares all that a client gets. README.md says how to add one.
package differential_test

import (
	"errors"
	"flag"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
)

var showsTranscripts = flag.Bool("transcripts", false, "log each program's transcripts")

func TestMain(m *testing.M) { harness.Main(m) }

func TestDefaultImage(t *testing.T) { compareKernels(t, "python3") }

func compareKernels(t *testing.T, image string) {
	g, differences := harness.Shared(t), readDifferences(t)
	version := checkDefaultKernel(t, g, image)
	differences = slices.DeleteFunc(differences, func(d difference) bool { return d.Ipykernel != 0 && d.Ipykernel != version })
	// A pair is started by the first program that is selected, and lasts as long as its owner.
	runTheme := func(t, owner *testing.T, theme theme, kernels *pair) {
		for _, p := range theme.programs {
			t.Run(p.name, func(t *testing.T) {
				if kernels.sessions == nil || p.isFresh {
					if err := kernels.start(owner, g, image); err != nil {
						t.Fatal(err)
					}
				}
				var listed difference
				if at := slices.IndexFunc(differences, func(d difference) bool { return d.Program == theme.name+"/"+p.name }); at >= 0 {
					listed = differences[at]
				}
				kernels.check(t, p, listed)
			})
		}
	}
	var shared pair
	for _, theme := range readThemes(t) {
		t.Run(theme.name, func(themeT *testing.T) {
			if theme.programs[0].isFresh {
				themeT.Parallel()
				runTheme(themeT, themeT, theme, &pair{})
			} else {
				runTheme(themeT, t, theme, &shared)
			}
		})
	}
}

// checkDefaultKernel makes sure that sessions are tuned and come from a template, and gives
// ipykernel's major version. The program startup/which_kernel tells the two sides apart.
func checkDefaultKernel(t *testing.T, g *harness.Gateway, image string) (version int) {
	var hashes []string
	for range 2 {
		id := g.Session(t, harness.Object{"image": image})
		socket := g.Connect(t, id)
		socket.Expect("get_ipython().kernel.channel is not None", "True")
		hashes = append(hashes, socket.Run("hash('a process draws its salt as it starts')").Result)
		version, _ = strconv.Atoi(socket.Run("import ipykernel; ipykernel.version_info[0]").Result)
		g.Call(t, "DELETE", "/v1/sessions/"+id, nil).Expect(204)
	}
	if hashes[0] != hashes[1] {
		t.Fatal("sessions don't start from a template")
	}
	return version
}

// forget clears variables, history and the count of cells, so that a program gives the same
// transcript after others as alone.
var forget = cell{channel: "shell", request: "execute_request", fields: harness.Object{"silent": true}, code: `
def forget():
    import gc
    from IPython.utils._process_posix import ProcessHandler
    # Under load, pexpect loses the output of a ! command that ends just as a read times out.
    ProcessHandler.read_timeout = 600
    collect, gc.collect = gc.collect, int  # It would take longer than most programs.
    get_ipython().reset()
    gc.collect = collect
    collect(0)  # This has ipykernel 6 forget the cells of ended threads, whose ids are used again.
forget()
__spec__ = None  # A reset drops it, and multiprocessing needs it.
`}

func (p *pair) check(t *testing.T, program program, listed difference) {
	var runs [2]*run
	var errs [2]error
	var running sync.WaitGroup
	sides := [2]string{"Cellblock", "the stock kernel"}
	for i, k := range []kernel{p.cellblock, p.stock} {
		running.Go(func() {
			if p.isUsed {
				runs[i], errs[i] = runCells(k, []cell{forget})
			}
			if errs[i] == nil {
				runs[i], errs[i] = runCells(k, program.cells)
			}
			if errs[i] != nil {
				errs[i] = fmt.Errorf("%s: %w, after:\n%.6000s", sides[i], errs[i], strings.Join(runs[i].transcript(), "\n"))
			}
		})
	}
	running.Wait()
	p.isUsed = true
	if err := errors.Join(errs[:]...); err != nil {
		p.close()
		t.Fatal(err)
	}
	if *showsTranscripts {
		for i, r := range runs {
			t.Logf("%s:\n%s", sides[i], strings.Join(r.transcript(), "\n"))
		}
	}
	if err := errors.Join(checkMeaning(runs[1]), compare(runs[0].transcript(), runs[1].transcript(), listed)); err != nil {
		t.Error(err)
	}
}
