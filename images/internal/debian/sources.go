package debian

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/cellblock/cellblock/images/internal/progress"
)

// The releases go by their code names, which keep their meaning when the next one comes out.
const (
	Stable  = "trixie"
	Testing = "forky"
)

// Sources returns a sources.list for a suite. Testing's also has Stable, whose older versions
// apt takes only if asked to, or if a package has dropped out of Testing.
func Sources(suite string) []byte {
	lines := []string{source(suite)}
	if mirror() == "" {
		lines = append(lines, source(suite+"-updates"), fmt.Sprintf("deb %s-security %s-security main", mainArchive, suite))
	}
	if suite == Testing {
		lines = append(lines, source(Stable))
	}
	return []byte(strings.Join(slices.Compact(lines), "\n") + "\n")
}

var urlAccount = regexp.MustCompile(`://[^/\s]*@`)

// PublicSources is Sources without a mirror's password, for tenants' code to read.
func PublicSources(suite string) []byte { return urlAccount.ReplaceAll(Sources(suite), []byte("://")) }

const mainArchive = "http://deb.debian.org/debian"

func mirror() string { return strings.TrimSpace(os.Getenv("CELLBLOCK_DEBIAN_MIRROR")) }

func source(suite string) string {
	switch words := strings.Fields(mirror()); {
	case len(words) == 0:
		return fmt.Sprintf("deb %s %s main", mainArchive, suite)
	case words[0] != "deb":
		return fmt.Sprintf("deb %s %s main", mirror(), suite)
	default:
		for i, word := range words {
			if slices.Contains([]string{Stable, Testing, "stable", "testing"}, word) {
				words[i] = suite
			}
		}
		return strings.Join(words, " ")
	}
}

// HostSettings returns, as apt's configuration, the one setting that a build takes from the
// host's apt: whether package lists expire. Those who run a frozen mirror turn that off.
func HostSettings(ctx context.Context, display *progress.Display) (string, error) {
	var settings strings.Builder
	err := run(ctx, display, &settings, []string{"apt-config", "dump", "Acquire::Check-Valid-Until"})
	return settings.String(), err
}
