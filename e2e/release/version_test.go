// Package release tests what is shipped: the installation, the packages and their notices.
// The folder checks holds the tests of deploy/, which scripts/check-deploy.sh runs.
package release

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/e2e/harness"
	"github.com/cellblock/cellblock/internal/version"
)

const checkout = "../.."

func run(t *testing.T, dir string, command ...string) string {
	t.Helper()
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%q: %v\n%s", command, err, out)
	}
	return string(out)
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func pinnedGVisor(t *testing.T) string {
	return strings.TrimSpace(run(t, checkout, "go", "list", "-m", "-f", "{{.Version}}", "gvisor.dev/gvisor"))
}

func TestVersionNamesTheCommitAndGVisor(t *testing.T) {
	printed := run(t, ".", harness.Binary(t), "version")
	harness.Contains(t, printed, "cellblock "+version.Number+"\n", "gVisor    "+pinnedGVisor(t)+"\n")
	if !regexp.MustCompile(`\ncommit +[0-9a-f]{12,}(-dirty)?\n`).MatchString(printed) {
		t.Errorf("no commit in:\n%s", printed)
	}
}

func TestVersionWorksWithoutGVisor(t *testing.T) {
	t.Setenv("CELLBLOCK_LIBEXEC", t.TempDir())
	harness.Contains(t, run(t, ".", harness.Binary(t), "version"), version.Number, "gVisor    unknown", "no such file")
}

func TestChartHasTheProgramsVersion(t *testing.T) {
	harness.Contains(t, read(t, checkout+"/deploy/helm/cellblock/Chart.yaml"),
		"\nversion: "+version.Number+"\n", "\nappVersion: "+version.Number+"\n")
}
