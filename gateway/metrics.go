package gateway

import (
	"cmp"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/cellblock/cellblock/gateway/web"
	"github.com/cellblock/cellblock/internal/tenants"
	"github.com/cellblock/cellblock/internal/version"
)

// metrics has no label whose values a caller can choose: a route is its pattern.
type metrics struct {
	g        *Gateway
	requests *prometheus.CounterVec
	seconds  *prometheus.HistogramVec
}

func newMetrics(g *Gateway) *metrics {
	return &metrics{
		g: g,
		requests: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "cellblock_http_requests_total", Help: "Requests that have ended, by route and status.",
		}, []string{"route", "code"}),
		seconds: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "cellblock_http_request_duration_seconds", Help: "Time to the end of a response, WebSockets aside.",
			Buckets: []float64{.001, .005, .025, .1, .25, 1, 2.5, 10, 60},
		}, []string{"route"}),
	}
}

func (m *metrics) observe(pattern string, status int, took time.Duration) {
	pattern = cmp.Or(pattern, "none")
	m.requests.WithLabelValues(pattern, strconv.Itoa(status)).Inc()
	if status != http.StatusSwitchingProtocols {
		m.seconds.WithLabelValues(pattern).Observe(took.Seconds())
	}
}

func (m *metrics) register(router *web.Router) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		m.requests, m.seconds, prometheus.CollectorFunc(m.collect),
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	handler := promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
	router.Add(web.Route{Pattern: "GET /metrics", Scope: tenants.Monitor, Relay: web.Never, Handler: func(w http.ResponseWriter, r *web.Request) error {
		for _, route := range router.Routes() {
			m.requests.WithLabelValues(route.Pattern, "500") // a rate sees the first failure only if it saw zero before
		}
		handler.ServeHTTP(w, r.Request)
		return nil
	}})
}

func (m *metrics) collect(out chan<- prometheus.Metric) {
	send := func(kind prometheus.ValueType, name, help string, value int64, labels prometheus.Labels) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc("cellblock_"+name, help, nil, labels), kind, float64(value))
	}
	gauge := func(name, help string, value int64) { send(prometheus.GaugeValue, name, help, value, nil) }
	counter := func(name, help string, value int64) { send(prometheus.CounterValue, name, help, value, nil) }
	bit := map[bool]int64{true: 1}

	stats := m.g.cfg.Kernels.Stats()
	send(prometheus.GaugeValue, "build_info", "1, with the gateway's version.", 1, prometheus.Labels{"version": version.Number})
	for state, count := range stats.Sessions {
		send(prometheus.GaugeValue, "sessions", "Sessions by state.", int64(count), prometheus.Labels{"state": string(state)})
	}
	gauge("warm_kernels", "Kernels that wait in the pool.", int64(stats.WarmKernels))
	gauge("session_memory_bytes", "Memory in use by the sessions that are awake.", stats.MemoryBytes)
	gauge("snapshot_bytes", "Disk in use by snapshots.", stats.SnapshotBytes)
	gauge("transfer_bytes", "Bytes that large transfers hold.", m.g.cfg.Budget.Held())
	gauge("store_up", "1 if the store answered the last probe.", bit[m.g.health.downSince.Load() == nil])
	gauge("token_file_readable", "1 if the file of tokens was read at the last try.", bit[m.g.cfg.Tokens.Failure() == nil])
	counter("executions_total", "Executions started.", stats.Executions)
	counter("kernel_deaths_total", "Kernels or sandboxes that died.", stats.Deaths)
	counter("limit_hits_total", "Times that a session hit a limit.", stats.LimitHits)
	counter("snapshot_failures_total", "Snapshots that could not be taken.", stats.SnapshotFailures)
	counter("outbound_connections_total", "Connections that sessions asked the proxy for.", stats.Connections)
	counter("outbound_connections_refused_total", "Those of them that were refused or failed.", stats.RefusedConnections)
	node, counts, members := m.g.cfg.Cluster, m.g.cfg.Cluster.Counts(), 0
	if !node.IsAlone() {
		members = len(node.Members())
	}
	gauge("cluster_nodes", "Nodes that this one knows of, itself included; 0 outside a cluster.", int64(members))
	gauge("lease_held", "1 while this node has its lease; 0 while its sessions are paused.", bit[node.HoldsLease()])
	counter("sessions_moved_total", "Sessions that a drain handed to other nodes.", counts.Moved)
	counter("sessions_taken_over_total", "Sessions taken over from lost nodes.", counts.TakenOver)
	counter("relayed_requests_total", "Requests and WebSockets passed on to other nodes.", counts.Relayed)
}
