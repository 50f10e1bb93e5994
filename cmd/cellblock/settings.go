package main

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/spf13/pflag"

	"github.com/cellblock/cellblock/gateway"
)

// settings are what `serve` can be told. Each has a flag, a CELLBLOCK_ variable
// and a key in the config file, and they win in that order.
type settings struct {
	Config  string `toml:"-"`
	DataDir string `toml:"data_dir"`
	Redis   string `toml:"redis"`

	Listen      string   `toml:"listen"`
	Token       string   `toml:"token"`
	NoToken     bool     `toml:"no_token"`
	BaseURL     string   `toml:"base_url"`
	AllowOrigin []string `toml:"allow_origin"`
	TLSCert     string   `toml:"tls_cert"`
	TLSKey      string   `toml:"tls_key"`
	LogLevel    string   `toml:"log_level"`

	CPUs             float64  `toml:"cpus"`
	Memory           byteSize `toml:"memory"`
	Disk             byteSize `toml:"disk"`
	Processes        uint64   `toml:"processes"`
	ExecutionTimeout duration `toml:"execution_timeout"`
	HistoryOutput    byteSize `toml:"history_output"`
	MaxSessions      int      `toml:"max_sessions"`

	PoolSize            int      `toml:"pool_size"`
	PoolMemory          byteSize `toml:"pool_memory"`
	HibernateAfter      duration `toml:"hibernate_after"`
	LiveMemory          byteSize `toml:"live_memory"`
	AutoCheckpointAfter duration `toml:"auto_checkpoint_after"`
	Retention           duration `toml:"retention"`
	SnapshotQuota       byteSize `toml:"snapshot_quota"`
	OnStop              string   `toml:"on_stop"`
}

// bindLocation adds the flags that say where a gateway keeps its things.
func (s *settings) bindLocation(flags *pflag.FlagSet) {
	flags.StringVar(&s.Config, "config", "", "TOML `file` of settings; keys are the flags' names, with _ for -")
	flags.StringVar(&s.DataDir, "data-dir", defaultDataDir(), "`folder` for images, snapshots and the embedded store")
}

func (s *settings) bind(flags *pflag.FlagSet) {
	size := func(into *byteSize, name string, initial byteSize, usage string) {
		*into = initial
		flags.Var(into, name, usage)
	}
	period := func(into *duration, name string, initial time.Duration, usage string) {
		*into = duration{initial}
		flags.Var(into, name, usage)
	}
	flags.SortFlags = false
	s.bindLocation(flags)
	flags.StringVar(&s.Redis, "redis", "", "Redis `URL` for records, history and variables, in place of the embedded store")
	flags.StringVar(&s.Listen, "listen", "127.0.0.1:8890", "`address` to listen on")
	flags.StringVar(&s.Token, "token", "", "token that clients must send (default: generated, and kept in the data folder)")
	flags.BoolVar(&s.NoToken, "no-token", false, "ask for no token; only on a loopback address")
	flags.StringVar(&s.BaseURL, "base-url", "/", "`path` that all routes are beneath")
	flags.StringSliceVar(&s.AllowOrigin, "allow-origin", nil, "web `origin` whose pages may call the gateway, or *; repeatable")
	flags.StringVar(&s.TLSCert, "tls-cert", "", "PEM certificate `file`; serves HTTPS with --tls-key")
	flags.StringVar(&s.TLSKey, "tls-key", "", "PEM key `file`")
	flags.StringVar(&s.LogLevel, "log-level", "info", "debug, info, warn or error")

	flags.Float64Var(&s.CPUs, "cpus", float64(min(runtime.NumCPU(), 4)), "CPUs of a session")
	size(&s.Memory, "memory", 4<<30, "memory of a session")
	size(&s.Disk, "disk", 10<<30, "private disk of a session")
	flags.Uint64Var(&s.Processes, "processes", 512, "processes and threads of a session")
	period(&s.ExecutionTimeout, "execution-timeout", 0, "longest that a cell may run; 0 for no limit")
	size(&s.HistoryOutput, "history-output", 128<<20, "how much of one execution's output is recorded")
	flags.IntVar(&s.MaxSessions, "max-sessions", 10_000, "most sessions, sleeping ones included")

	flags.IntVar(&s.PoolSize, "pool-size", 2, "warm kernels of the default image to keep even without demand")
	size(&s.PoolMemory, "pool-memory", 1<<30, "memory for warm kernels; 0 for no pool")
	period(&s.HibernateAfter, "hibernate-after", 10*time.Minute, "idle time after which a session sleeps; 0 for never")
	size(&s.LiveMemory, "live-memory", 0, "memory of all sessions past which idle ones sleep early; 0 to go by the machine's alone")
	period(&s.AutoCheckpointAfter, "auto-checkpoint-after", 10*time.Second, "idle time after which a changed session is checkpointed; 0 for never")
	period(&s.Retention, "retention", 30*24*time.Hour, "how long a sleeping session is kept after its last use; 0 for ever")
	size(&s.SnapshotQuota, "snapshot-quota", 50<<30, "disk for all snapshots; 0 for no limit")
	flags.StringVar(&s.OnStop, "on-stop", "hibernate", "what a stop signal does to sessions: hibernate, or keep them running")
}

func (s *settings) check() error {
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
	case s.OnStop != "hibernate" && s.OnStop != "keep":
		return fmt.Errorf("on-stop must be hibernate or keep, not %q", s.OnStop)
	case !(s.CPUs >= 0.1) || s.Memory < 256<<20 || s.Disk < 16<<20 || s.Processes < 32:
		return errors.New("a kernel needs at least 0.1 cpus, 256MiB of memory, 16MiB of disk and 32 processes")
	case s.PoolSize < 0 || s.MaxSessions < 0:
		return errors.New("pool-size and max-sessions can't be negative")
	}
	return nil
}

func defaultDataDir() string {
	home, _ := os.UserHomeDir() // without one, the folder is beneath the present one
	return filepath.Join(cmp.Or(os.Getenv("XDG_DATA_HOME"), filepath.Join(home, ".local", "share")), "cellblock")
}

// libexecDir holds gVisor and the guest, in a checkout and an installation alike.
func libexecDir() (string, error) {
	if dir := os.Getenv("CELLBLOCK_LIBEXEC"); dir != "" {
		return dir, nil
	}
	self, err := os.Executable()
	if err == nil {
		self, err = filepath.EvalSymlinks(self)
	}
	return filepath.Join(filepath.Dir(self), "..", "libexec", "cellblock"), err
}
