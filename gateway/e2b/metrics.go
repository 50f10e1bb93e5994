package e2b

import (
	"cmp"
	"errors"
	"math"
	"net/http"
	"runtime"
	"time"

	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/kernels"
)

func getMetrics(w http.ResponseWriter, r *web.Request, k *kernels.Kernel) error {
	start, startErr := web.QueryNumber(r, "start")
	end, endErr := web.QueryNumber(r, "end")
	if err := errors.Join(startErr, endErr); err != nil {
		return err
	}
	var to time.Time
	if end > 0 {
		to = time.Unix(int64(end), int64(time.Second-1))
	}
	limits, models := k.View().Limits, []object{}
	cpus := cmp.Or(math.Ceil(limits.CPUs), float64(runtime.NumCPU()))
	for _, reading := range k.Readings(time.Unix(int64(start), 0), to) {
		models = append(models, object{
			"timestamp": reading.Time, "timestampUnix": reading.Time.Unix(), "cpuCount": cpus, "cpuUsedPct": min(100, 100*reading.Cores/cpus),
			"memUsed": reading.MemoryBytes, "memTotal": int64(limits.MemoryBytes), "memCache": 0, // the file cache is the host's
			"diskUsed": reading.FileBytes, "diskTotal": int64(limits.DiskBytes),
		})
	}
	return web.WriteJSON(w, http.StatusOK, models)
}
