package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"path/filepath"
	"slices"

	"github.com/cellblock/cellblock/images"
	"github.com/cellblock/cellblock/internal/audit"
	"github.com/cellblock/cellblock/internal/blob"
	"github.com/cellblock/cellblock/internal/workspace"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/sandbox"
	"github.com/cellblock/cellblock/sandbox/egress"
	"github.com/cellblock/cellblock/sandbox/snapshot"
	"github.com/cellblock/cellblock/session"
	"github.com/cellblock/cellblock/session/embedded"
	"github.com/cellblock/cellblock/session/redisstore"
)

// A node is all of a gateway that lies beneath HTTP.
type node struct {
	kernels    *kernels.Manager
	workspaces *workspace.Store
	parts      []io.Closer // in the order of opening
}

func (n *node) close() (err error) {
	for _, part := range slices.Backward(n.parts) {
		err = errors.Join(err, part.Close())
	}
	return err
}

// open fills the node. After an error, close undoes what was done.
func (n *node) open(ctx context.Context, s *settings, log *slog.Logger, progress io.Writer) (err error) {
	cfg := kernels.Config{
		Log: log, DefaultProfile: s.Profile, Quota: s.quota, Upstream: s.upstream(), RecordingsDir: filepath.Join(s.DataDir, "recordings"),
		HistoryOutputBytes: int64(s.HistoryOutput), MaxSessions: s.MaxSessions,
		PoolSize: s.PoolSize, PoolMemoryBytes: int64(s.PoolMemory), LiveMemoryBytes: int64(s.LiveMemory),
		HibernateAfter: s.HibernateAfter.Duration(), AutoCheckpointAfter: s.AutoCheckpointAfter.Duration(), Retention: s.Retention.Duration(),
	}
	if cfg.Profiles, err = s.profiles(); err != nil {
		return err
	}
	if cfg.DataSets, err = s.dataSets(); err != nil {
		return err
	}
	if cfg.Authority, err = egress.OpenAuthority(filepath.Join(s.DataDir, "authority")); err != nil {
		return err
	}
	if cfg.Audit, err = audit.Open(audit.Config{Destination: expandHome(s.AuditLog), StateFile: filepath.Join(s.DataDir, "audit-head"), Log: log}); err != nil {
		return err
	}
	n.parts = append(n.parts, cfg.Audit)
	if cfg.Node, err = remembered(s.DataDir, "node", randomText); err != nil {
		return err
	}
	if cfg.Book, err = openBook(ctx, s, log); err != nil {
		return err
	}
	n.parts = append(n.parts, cfg.Book)

	libexec, err := libexecDir()
	if err != nil {
		return err
	}
	if cfg.Host, err = sandbox.Open(sandbox.Config{DataDir: s.DataDir, Libexec: libexec, KernelFiles: images.KernelFiles, Log: log}); err != nil {
		return fmt.Errorf("%w (`cellblock doctor` checks this machine)", err)
	}
	n.parts = append(n.parts, cfg.Host)
	if !reportShortfalls(progress, cfg.Host.Shortfalls()) {
		return errors.New("this machine can't isolate sessions as it is")
	}

	if cfg.Images, err = images.Open(filepath.Join(s.DataDir, "images")); err != nil {
		return err
	}
	if _, err = cfg.Images.EnsureDefault(ctx, progress); err != nil {
		return err
	}
	if cfg.Snapshots, err = snapshot.Open(filepath.Join(s.DataDir, "snapshots"), snapshot.Options{QuotaBytes: int64(s.SnapshotQuota), Log: log}); err != nil {
		return err
	}
	n.parts = append(n.parts, cfg.Snapshots)
	if n.workspaces, err = workspace.Open(filepath.Join(s.DataDir, "workspaces"), workspace.Options{
		QuotaBytes: int64(s.WorkspaceQuota), TenantBytes: func(tenant string) int64 { return s.quota(tenant).StorageBytes }, Log: log,
	}); err != nil {
		return err
	}
	cfg.Workspaces, n.parts = n.workspaces, append(n.parts, n.workspaces)
	n.kernels, err = kernels.Open(ctx, cfg)
	return err
}

func openBook(ctx context.Context, s *settings, log *slog.Logger) (*session.Book, error) {
	blobs, err := blob.OpenDir(filepath.Join(s.DataDir, "blobs"))
	if err != nil {
		return nil, err
	}
	var store session.Store
	kind := "embedded"
	if s.Redis != "" {
		kind = "Redis"
		store, err = redisstore.Open(ctx, s.Redis)
	} else {
		store, err = embedded.Open(filepath.Join(s.DataDir, "store.db"))
	}
	if err != nil {
		return nil, err
	}
	var book *session.Book
	if err = checkStoreKind(s.DataDir, kind); err == nil {
		book, err = session.OpenBook(ctx, filepath.Join(s.DataDir, "journal"), store, blobs, log)
	}
	if err != nil {
		return nil, errors.Join(err, store.Close())
	}
	return book, nil
}
