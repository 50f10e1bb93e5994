package agent

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cellblock/cellblock/internal/tenants"
	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/session"
)

const (
	closeFilesTime = 10 * time.Second
	bareType       = session.OwnTypes + "bare+json"
	maxBareBytes   = 256
)

//go:embed closefiles.py
var closeFilesScript string

// closingCode is by language.
var closingCode = map[string]string{
	"python": fmt.Sprintf("__import__('builtins').exec(%q, {})", closeFilesScript),
	"r": `grDevices::graphics.off()
for (number in base::getAllConnections()) if (base::summary(base::getConnection(number))$class %in% base::c("file", "gzfile", "bzfile", "xzfile")) base::try(base::close(base::getConnection(number)))`,
}

// closeFiles does what a kernel's exit would have done for files that were never closed. It
// gives the folders that the kernel found nothing in, since a listing costs a process.
func closeFiles(ctx context.Context, k *kernels.Kernel) (bare []string) {
	code := closingCode[strings.ToLower(k.View().Language)]
	if code == "" {
		return nil
	}
	var said atomic.Pointer[json.RawMessage]
	run, err := k.Submit(kernels.Submission{Code: code, Timeout: closeFilesTime, By: tenants.TokenName(ctx), Observe: func(m *wire.Message) {
		if list := wire.Field(wire.Field(m.Content, "data"), bareType); list != nil && len(list) <= maxBareBytes {
			said.Store(&list)
		}
	}})
	if err == nil {
		_, _ = run.Wait(ctx) // a kernel that can't do it still has its files
	}
	if list := said.Load(); list == nil || json.Unmarshal(*list, &bare) != nil {
		return nil
	}
	return bare
}
