package images

import (
	"context"
	"io"
	"sync"
	"time"

	"github.com/cellblock/cellblock/images/internal/debian"
	"github.com/cellblock/cellblock/images/internal/progress"
)

// AptForSessions gives what a build lends to apt and no image keeps: a sources.list for each of Debian's
// code names, and apt's settings. A mirror's password is left out, since code reads these.
var AptForSessions = sync.OnceValues(func() (sources map[string]string, settings string) {
	sources = map[string]string{}
	for _, suite := range []string{debian.Stable, debian.Testing} {
		sources[suite] = string(debian.PublicSources(suite))
	}
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	settings, _ = debian.HostSettings(ctx, progress.New(io.Discard)) // a host without apt has none
	return sources, settings
})
