package e2b

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/cellblock/cellblock/client"
	"github.com/cellblock/cellblock/gateway/agent"
	"github.com/cellblock/cellblock/gateway/contexts"
	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/kernels"
)

const (
	linesType = "application/x-ndjson"
	// cellTimeout leaves the limit to the profile, and to the SDKs, which hang up at theirs.
	cellTimeout = maxSeconds * time.Second
)

type executeRequest struct {
	Code     string            `json:"code"`
	Context  string            `json:"context_id"`
	Language string            `json:"language"`
	Env      map[string]string `json:"env_vars"`
}

// writeCodeError says why no code ran. Older JavaScript SDKs show the body of only a
// 404 or a 502, so the rest become the execution's error.
func writeCodeError(w http.ResponseWriter, err error) {
	if status := statusOf(err); status == http.StatusBadGateway || status == http.StatusNotFound {
		writeTextError(w, err)
	} else {
		_, _ = openStream(w, linesType).Write(errorLine("SandboxError", err.Error(), nil)) // the client may have left
	}
}

func (f *face) execute(w http.ResponseWriter, c *call) error {
	var request executeRequest
	body, err := web.ReadBody(w, c.Request, wire.MaxMessageBytes)
	if err == nil {
		err = web.DecodeJSON(body, &request, false)
	}
	if err != nil {
		return err
	}
	execution, err := f.agents.Start(c.Context(), c.k, agent.Request{
		Context: request.Context, Language: request.Language,
		Code: request.Code, Env: request.Env, By: c.TokenName, Timeout: cellTimeout, OutputBytes: agent.MaxOutputBytes,
	})
	switch {
	case err != nil && errors.Is(c.k.Err(), kernels.ErrNotFound):
		return gone("the sandbox was not found")
	case errors.Is(err, contexts.ErrNoKernel):
		return web.Errorf(http.StatusNotFound, "%v", err)
	case err != nil:
		return err
	}
	// The SDKs have no other way to interrupt than to hang up.
	defer execution.Abandon()
	out := openStream(w, linesType)
	defer out.beat(line(object{"type": "keepalive"}))()
	if _, err := out.Write(nil); err == nil {
		relay(c.Context(), c.k, execution, out)
	}
	return nil
}

// An asker reaches the kernel that made an output.
type asker interface {
	Ask(ctx context.Context, op string, arguments any) (*wire.Message, error)
}

// relay sends an execution's outputs as they come, until it ends or the client leaves.
func relay(ctx context.Context, k *kernels.Kernel, execution *agent.Execution, out *stream) {
	var last uint64
	var lines []byte
	var hasFailed bool
	add := func(output client.Output) {
		switch output.Type {
		case "stream":
			lines = append(lines, textLine(output.Name, output.Text)...)
		case "error":
			lines, hasFailed = append(lines, errorLine(output.ErrorName, output.ErrorValue, output.Traceback)...), true
		case "execute_result", "display_data", "update_display_data":
			lines = append(lines, resultLine(ctx, execution, output)...)
		}
	}
	for ; ; lines = nil {
		events, err := execution.Events(ctx, last, nil)
		if err != nil {
			return
		} else if len(events) == 0 {
			break
		}
		if missed := events[0].Number - last - 1; missed > 0 {
			lines = textLine("stderr", fmt.Sprintf("[… %d outputs left out, as they were read too slowly …]\n", missed))
		}
		for _, event := range events {
			if last = event.Number; event.Widget == "" {
				add(event.Output)
			}
		}
		if _, err := out.Write(lines); err != nil {
			return
		}
	}
	result, err := execution.Wait(ctx)
	if errors.Is(k.Err(), kernels.ErrNotFound) && (err != nil || result.Status != client.StatusOK) {
		// Only a broken connection makes the SDKs ask whether the sandbox was killed, and throw.
		panic(http.ErrAbortHandler)
	}
	if err == nil {
		// No line can be taken back, so widgets come last, in their final state.
		for _, output := range result.Outputs {
			if output.Widget != "" && (output.Type != "error" || result.Error == nil) {
				add(output)
			}
		}
	}
	_, _ = out.Write(append(lines, closingLines(result, err, hasFailed)...)) // the client may have left
}

func closingLines(result *agent.Result, err error, hasFailed bool) (lines []byte) {
	if err != nil {
		return errorLine("SandboxError", err.Error(), nil)
	}
	if result.Note != "" {
		lines = textLine("stderr", result.Note+"\n")
	}
	if failure := result.Error; failure != nil && !hasFailed {
		lines = append(lines, errorLine(failure.Name, failure.Value, failure.Traceback)...)
	}
	if result.ExecutionCount != nil {
		lines = append(lines, line(object{"type": "number_of_executions", "execution_count": *result.ExecutionCount})...)
	}
	return append(lines, line(object{"type": "end_of_execution"})...)
}
