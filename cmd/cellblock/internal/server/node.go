package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"path/filepath"
	"slices"

	"github.com/cellblock/cellblock/cluster"
	"github.com/cellblock/cellblock/cluster/transfer"
	"github.com/cellblock/cellblock/cmd/cellblock/internal/datadir"
	"github.com/cellblock/cellblock/cmd/cellblock/internal/settings"
	"github.com/cellblock/cellblock/gateway/builds"
	"github.com/cellblock/cellblock/gateway/ports"
	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/internal/audit"
	"github.com/cellblock/cellblock/internal/blob"
	"github.com/cellblock/cellblock/internal/tenants"
	"github.com/cellblock/cellblock/internal/workspace"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/kernels/machine/gvisor"
	"github.com/cellblock/cellblock/sandbox"
	"github.com/cellblock/cellblock/sandbox/cgroup"
	"github.com/cellblock/cellblock/sandbox/egress"
	"github.com/cellblock/cellblock/sandbox/snapshot"
	"github.com/cellblock/cellblock/session"
	"github.com/cellblock/cellblock/session/embedded"
	"github.com/cellblock/cellblock/session/redisstore"
)

// handoffsFolder has the name that earlier releases wrote to.
const handoffsFolder = "letters"

// A node is all of a gateway that lies beneath HTTP.
type node struct {
	bucket     *blob.Bucket // nil outside a cluster
	cluster    *cluster.Node
	machines   *gvisor.Provider
	kernels    *kernels.Manager
	workspaces *workspace.Store
	builds     *builds.Service
	ports      ports.Site
	parts      []io.Closer // in the order of opening
}

func (n *node) close() (err error) {
	for _, part := range slices.Backward(n.parts) {
		err = errors.Join(err, part.Close())
	}
	return err
}

// open fills the node. After an error, close undoes what was done.
func (n *node) open(ctx context.Context, s *settings.Settings, log *slog.Logger, progress io.Writer) (err error) {
	cfg := kernels.Config{
		Log: log, DataDir: s.DataDir, DefaultProfile: s.Profile, Quota: s.Quota, Upstream: s.Upstream(), RecordingsDir: filepath.Join(s.DataDir, "recordings"),
		Cluster: kernels.SingleNode{Dir: filepath.Join(s.DataDir, handoffsFolder)}, HistoryOutputBytes: int64(s.HistoryOutput), MaxSessions: s.MaxSessions,
		PortURL: n.ports.URL, Memory: hostMemory, LiveMemoryBytes: cmp.Or(int64(s.LiveMemory), cgroup.MemoryCeiling()/4*3),
		HibernateAfter: s.HibernateAfter.Duration(), AutoCheckpointAfter: s.AutoCheckpointAfter.Duration(), Retention: s.Retention.Duration(),
	}
	if cfg.Profiles, err = s.AllProfiles(); err != nil {
		return err
	}
	if cfg.DataSets, err = s.DataSetFolders(); err != nil {
		return err
	}
	if cfg.Authority, err = egress.OpenAuthority(filepath.Join(s.DataDir, "authority")); err != nil {
		return err
	}
	if cfg.Audit, err = audit.Open(audit.Config{Destination: settings.ExpandHome(s.AuditLog), StateFile: filepath.Join(s.DataDir, "audit-head"), Log: log}); err != nil {
		return err
	}
	n.parts = append(n.parts, cfg.Audit)
	if cfg.Node, err = datadir.ReadOrCreate(s.DataDir, "node", datadir.NewID); err != nil {
		return err
	}
	if err = n.openStores(ctx, s, &cfg); err != nil {
		return err
	}

	libexec, err := settings.LibexecDir()
	if err != nil {
		return err
	}
	host, err := sandbox.Open(sandbox.Config{DataDir: s.DataDir, Libexec: libexec, KernelFiles: images.KernelFiles, Log: log})
	if err != nil {
		return fmt.Errorf("%w (`cellblock doctor` checks this machine)", err)
	}
	if n.bucket != nil { // only now, since the host has decided which cgroup this process is in
		watchdog, err := startWatchdog(s.DataDir)
		if err != nil {
			return fmt.Errorf("start the watchdog: %w", err)
		}
		n.parts = append(n.parts, watchdog)
	}
	n.parts = append(n.parts, host)
	if !sandbox.ReportShortfalls(progress, host.Shortfalls()) {
		return errors.New("this machine can't isolate sessions as it is")
	}

	imageStore, err := images.Open(filepath.Join(s.DataDir, "images"))
	if err != nil {
		return err
	}
	building := images.BuildOptions{Libexec: libexec, Progress: progress}
	if n.bucket == nil {
		_, err = imageStore.EnsureDefault(ctx, building)
	} else if err = cmp.Or(imageStore.JoinBucket(ctx, n.bucket, building), host.UploadRuntimes(ctx, n.bucket)); err == nil {
		n.parts = append(n.parts, followBucket(n.bucket, s.DataDir, imageStore, log))
	}
	if err != nil {
		return err
	}
	snapshotStore, err := snapshot.Open(filepath.Join(s.DataDir, "snapshots"), snapshot.Options{QuotaBytes: int64(s.SnapshotQuota), Log: log})
	if err != nil {
		return err
	}
	n.parts = append(n.parts, snapshotStore)
	machines := gvisor.Config{
		Host: host, Store: snapshotStore, Images: imageStore, DataDir: s.DataDir, Log: log,
		PoolSize: s.PoolSize, PoolMemoryBytes: int64(s.PoolMemory),
	}
	if n.bucket != nil {
		snapshots := transfer.New(transfer.Config{Bucket: n.bucket, Store: snapshotStore, Images: imageStore, Host: host, Log: log})
		n.parts = append(n.parts, snapshots)
		machines.AgreeOnTemplate, cfg.Cluster = snapshots.AgreeOnTemplate, n.cluster.StartMover(cfg.Book, snapshots)
	}
	n.machines = gvisor.New(machines)
	n.parts = append(n.parts, n.machines)
	cfg.Images, cfg.Machines, cfg.Snapshots = imageStore, n.machines, n.machines.Snapshots()
	cfg.Warm, cfg.PruneRuntimes = n.machines.Warm, n.machines.PruneRuntimes
	if n.workspaces, err = workspace.Open(cmp.Or(settings.ExpandHome(s.WorkspaceDir), filepath.Join(s.DataDir, "workspaces")), workspace.Options{
		IsShared: s.InCluster(), IsOff: s.InCluster() && s.WorkspaceDir == "",
		QuotaBytes: int64(s.WorkspaceQuota), TenantBytes: func(tenant string) int64 { return s.Quota(tenant).StorageBytes }, Log: log,
	}); err != nil {
		return err
	}
	cfg.Workspaces, n.parts = n.workspaces, append(n.parts, n.workspaces)
	if n.builds, err = builds.Open(ctx, builds.Config{
		DataDir: s.DataDir, Bucket: n.bucket, Images: imageStore, Host: host, Node: cfg.Node, Upstream: cfg.Upstream, Authority: cfg.Authority, Log: log,
	}); err != nil {
		return err
	}
	cfg.OwnImages, n.parts = n.builds.Images, append(n.parts, n.builds)
	if n.kernels, err = kernels.Open(ctx, cfg); errors.Is(err, kernels.ErrStoreBehind) {
		return datadir.AdviseOnOldStore(s.DataDir, err)
	} else if err != nil {
		return err
	}
	n.cluster.SetManager(n.kernels)
	n.builds.Begin(n.kernels)
	snapshotStore.OnShortage(n.kernels.MakeRoomInQuota)
	n.machines.PruneRuntimes()
	n.machines.KeepWarm(n.kernels)
	return nil
}

// openStores fills in the book, and the cluster that shares its store.
func (n *node) openStores(ctx context.Context, s *settings.Settings, cfg *kernels.Config) (err error) {
	var store session.Store
	var redis *redisstore.Store
	var blobs blob.Store = n.bucket
	kind := datadir.ClusterStore
	if n.bucket == nil {
		if blobs, err = blob.OpenDir(filepath.Join(s.DataDir, "blobs")); err != nil {
			return err
		}
		kind = datadir.RedisStore
	}
	if s.Redis != "" {
		redis, err = redisstore.Open(ctx, s.Redis)
		store = redis
	} else {
		kind = datadir.EmbeddedStore
		store, err = embedded.Open(filepath.Join(s.DataDir, "store.db"))
	}
	if err != nil {
		return err
	}
	if cfg.IsStoreAccepted, err = datadir.CheckStore(ctx, s.DataDir, kind, store); err == nil {
		cfg.Book, err = session.OpenBook(ctx, s.DataDir, store, blobs, cfg.Log)
	}
	if err != nil {
		return errors.Join(err, store.Close())
	}
	if n.cluster, n.parts = cluster.Alone(), append(n.parts, cfg.Book); n.bucket == nil {
		return nil
	}
	listener, err := net.Listen("tcp", s.ClusterListen)
	if err != nil {
		return fmt.Errorf("%w; choose another address with --cluster-listen", err)
	}
	key, err := datadir.ReadOrCreate(s.DataDir, clusterKeyFile, tenants.NewSecret)
	if err == nil {
		n.cluster, err = cluster.New(cluster.Config{
			Name: cfg.Node, Address: cmp.Or(s.ClusterAdvertise, listener.Addr().String()), Listener: listener, Key: key,
			Lease: s.Lease.Duration(), DrainGrace: s.DrainGrace.Duration(), Redis: redis, Bucket: n.bucket, Log: cfg.Log,
		})
	}
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	return nil
}
