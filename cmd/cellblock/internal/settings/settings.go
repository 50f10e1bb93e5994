// Package settings reads and checks what a gateway is told: its flags, variables and config file.
package settings

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/spf13/pflag"

	"github.com/cellblock/cellblock/gateway"
	"github.com/cellblock/cellblock/gateway/ports"
	"github.com/cellblock/cellblock/internal/configfile"
	"github.com/cellblock/cellblock/internal/policy"
	"github.com/cellblock/cellblock/sandbox/egress"
)

// Settings are what `serve` can be told. Each has a flag, a CELLBLOCK_ variable
// and a key in the config file, and they win in that order.
type Settings struct {
	Config  string `toml:"-"`
	DataDir string `toml:"data_dir"`
	Redis   string `toml:"redis"`

	S3               string         `toml:"s3"`
	ClusterListen    string         `toml:"cluster_listen"`
	ClusterAdvertise string         `toml:"cluster_advertise"`
	Lease            policy.Seconds `toml:"lease"`
	DrainGrace       policy.Seconds `toml:"drain_grace"`
	WorkspaceDir     string         `toml:"workspace_dir"`

	Listen      string   `toml:"listen"`
	Token       string   `toml:"token"`
	NoToken     bool     `toml:"no_token"`
	BaseURL     string   `toml:"base_url"`
	AllowOrigin []string `toml:"allow_origin"`
	PortDomain  string   `toml:"port_domain"`
	TLSCert     string   `toml:"tls_cert"`
	TLSKey      string   `toml:"tls_key"`
	LogLevel    string   `toml:"log_level"`

	// These change the default profile.
	policy.Limits
	Profile       string   `toml:"profile"`
	Allow         []string `toml:"allow"`
	AllowPrivate  []string `toml:"allow_private"`
	AllowRegistry []string `toml:"allow_registry"`
	Platform      string   `toml:"platform"`

	Profiles map[string]profileTable `toml:"profiles"`
	DataSets map[string]string       `toml:"data_sets"`
	Tenants  map[string]tenantTable  `toml:"tenants"`

	UpstreamProxy    string `toml:"upstream_proxy"`
	UpstreamResolves bool   `toml:"upstream_resolves"`
	AuditLog         string `toml:"audit_log"`

	HistoryOutput policy.Size `toml:"history_output"`
	MaxSessions   int         `toml:"max_sessions"`

	TransferMemory policy.Size    `toml:"transfer_memory"`
	StallTimeout   policy.Seconds `toml:"stall_timeout"`

	PoolSize            int            `toml:"pool_size"`
	PoolMemory          policy.Size    `toml:"pool_memory"`
	HibernateAfter      policy.Seconds `toml:"hibernate_after"`
	LiveMemory          policy.Size    `toml:"live_memory"`
	AutoCheckpointAfter policy.Seconds `toml:"auto_checkpoint_after"`
	Retention           policy.Seconds `toml:"retention"`
	SnapshotQuota       policy.Size    `toml:"snapshot_quota"`
	WorkspaceQuota      policy.Size    `toml:"workspace_quota"`
	OnStop              string         `toml:"on_stop"`

	// fileText is the config file's, in which a refused value is looked for.
	fileText string
}

// BindLocation adds the flags that say where a gateway keeps its things.
func (s *Settings) BindLocation(flags *pflag.FlagSet) {
	flags.StringVar(&s.Config, "config", "", "TOML `file` of settings; keys are the flags' names, with _ for -")
	flags.StringVar(&s.DataDir, "data-dir", DefaultDataDir(), "`folder` for images, snapshots and the embedded store")
	flags.StringVar(&s.S3, "s3", "", "a cluster's bucket, as the `URL` s3://BUCKET[/PREFIX][?endpoint=URL&region=NAME]")
}

func (s *Settings) Bind(flags *pflag.FlagSet) {
	size := func(into *policy.Size, name string, initial policy.Size, usage string) {
		*into = initial
		flags.Var(into, name, usage)
	}
	period := func(into *policy.Seconds, name string, initial time.Duration, usage string) {
		*into = policy.Seconds(initial.Seconds())
		flags.Var(into, name, usage)
	}
	flags.SortFlags = false
	s.BindLocation(flags)
	flags.StringVar(&s.Redis, "redis", "", "Redis `URL` for records, history and variables, in place of the embedded store")
	flags.StringVar(&s.Listen, "listen", "127.0.0.1:8890", "`address` to listen on")
	flags.StringVar(&s.Token, "token", "", "token that clients must send (default: generated, and kept in the data folder)")
	flags.BoolVar(&s.NoToken, "no-token", false, "ask for no token; only on a loopback address")
	flags.StringVar(&s.BaseURL, "base-url", "/", "`path` that all routes are beneath")
	flags.StringSliceVar(&s.AllowOrigin, "allow-origin", nil, "web `origin` whose pages may call the gateway, or *; repeatable")
	flags.StringVar(&s.PortDomain, "port-domain", "", "`domain` beneath which sessions' ports are served, or with a proxy in front its URL (default: localhost)")
	flags.StringVar(&s.TLSCert, "tls-cert", "", "PEM certificate `file`; serves HTTPS with --tls-key")
	flags.StringVar(&s.TLSKey, "tls-key", "", "PEM key `file`")
	flags.StringVar(&s.LogLevel, "log-level", "info", "debug, info, warn or error")

	flags.StringVar(&s.AuditLog, "audit-log", "", "`file`, syslog or syslog+tcp://HOST:PORT for the audit log")

	flags.StringVar(&s.Profile, "profile", "default", "`name` of the default profile, whose own values stand unless the next nine flags change them")
	flags.Float64Var(&s.CPUs, "cpus", 0, "CPUs of a session")
	size(&s.MemoryBytes, "memory", 0, "memory of a session")
	size(&s.DiskBytes, "disk", 0, "private disk of a session")
	flags.Int64Var(&s.Processes, "processes", 0, "processes and threads of a session")
	period(&s.ExecutionSeconds, "execution-time", 0, "longest that a cell may run")
	period(&s.LifetimeSeconds, "lifetime", 0, "longest that a session may last")
	flags.Var(List(&s.Allow), "allow", "`host`, *.domain, host:port or preset (pypi, npm, conda, github) that sessions may reach; repeatable")
	flags.Var(List(&s.AllowRegistry), "allow-registry", "`registry`, such as docker.io or ghcr.io/acme, that builds through the API may pull from; repeatable")
	flags.Var(List(&s.AllowPrivate), "allow-private", "private `address` or range that an allowed host may have; repeatable")
	flags.StringVar(&s.Platform, "platform", "", "gVisor's platform: systrap, or kvm (untested)")
	flags.StringVar(&s.UpstreamProxy, "upstream-proxy", "", "`URL` of a proxy that sessions' connections go through")
	flags.BoolVar(&s.UpstreamResolves, "upstream-resolves", false, "let the upstream proxy resolve names, and keep them from private addresses")
	size(&s.HistoryOutput, "history-output", 128<<20, "how much of one execution's output is recorded")
	flags.IntVar(&s.MaxSessions, "max-sessions", 10_000, "most sessions, sleeping ones included")
	size(&s.TransferMemory, "transfer-memory", 512<<20, "bytes of large requests, messages and answers that the gateway holds at once")
	period(&s.StallTimeout, "stall-timeout", time.Minute, "time without progress after which a transfer is cut off")

	flags.IntVar(&s.PoolSize, "pool-size", 2, "warm kernels of the default image to keep even without demand")
	size(&s.PoolMemory, "pool-memory", 1<<30, "memory for warm kernels; 0 for no pool")
	period(&s.HibernateAfter, "hibernate-after", 10*time.Minute, "idle time after which a session sleeps; 0 for never")
	size(&s.LiveMemory, "live-memory", 0, "memory of all sessions past which idle ones sleep early; 0 for three quarters of the gateway's cgroup limit, if it has one")
	period(&s.AutoCheckpointAfter, "auto-checkpoint-after", 10*time.Second, "idle time after which a changed session is checkpointed; 0 for never, and for no undo steps")
	period(&s.Retention, "retention", 0, "how long a session may sleep before it is deleted, private files and all; 0 for ever")
	size(&s.SnapshotQuota, "snapshot-quota", 50<<30, "disk for all snapshots; 0 for no limit")
	size(&s.WorkspaceQuota, "workspace-quota", 10<<30, "disk for each named workspace; 0 for no limit")
	flags.StringVar(&s.WorkspaceDir, "workspace-dir", "", "`folder` of the named workspaces, which in a cluster all nodes must mount (default: in the data folder)")
	flags.StringVar(&s.OnStop, "on-stop", "", "what a stop signal does to sessions: hibernate, keep or drain (default: hibernate, or drain in a cluster)")

	flags.StringVar(&s.ClusterListen, "cluster-listen", "", "`address` to listen on for other nodes; makes this a node of a cluster")
	flags.StringVar(&s.ClusterAdvertise, "cluster-advertise", "", "`address` at which other nodes reach that (default: the same)")
	period(&s.Lease, "lease", 15*time.Second, "how long a silent node keeps its sessions")
	period(&s.DrainGrace, "drain-grace", 10*time.Second, "how long a drain waits for a session's requests and running cell before it moves it")
}

func (s *Settings) Check() error { return configfile.WithHint(s.checkValues(), s.fileText) }

func (s *Settings) checkValues() error {
	_, _, addressErr := net.SplitHostPort(s.Listen)
	switch {
	case addressErr != nil:
		return fmt.Errorf("listen must be HOST:PORT, such as 127.0.0.1:8890, not %q", s.Listen)
	case s.NoToken && s.Token != "":
		return errors.New("no-token and token exclude each other")
	case s.NoToken && !gateway.IsLoopback(s.Listen):
		return fmt.Errorf("no-token would let anyone who reaches %s run code; listen on loopback, or use a token", s.Listen)
	case (s.TLSCert == "") != (s.TLSKey == ""):
		return errors.New("tls-cert and tls-key go together")
	case s.OnStop != "hibernate" && s.OnStop != "keep" && s.OnStop != "drain":
		return fmt.Errorf("on-stop must be hibernate, keep or drain, not %q", s.OnStop)
	case s.TransferMemory < 16<<20:
		return errors.New("transfer-memory must be at least 16MiB")
	case s.StallTimeout < 1:
		return errors.New("stall-timeout must be at least a second")
	case s.PoolSize < 0 || s.MaxSessions < 0:
		return errors.New("pool-size and max-sessions can't be negative")
	}
	_, profileErr := s.AllProfiles()
	_, dataSetErr := s.DataSetFolders()
	_, siteErr := ports.NewSite(s.PortDomain, "http://localhost")
	return cmp.Or(siteErr, profileErr, dataSetErr, s.checkCluster(), s.checkTenants(), s.Upstream().Validate())
}

func (s *Settings) Upstream() egress.Upstream {
	return egress.Upstream{URL: s.UpstreamProxy, Resolves: s.UpstreamResolves}
}
