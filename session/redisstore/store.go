// Package redisstore is the session store in Redis. It is the server's own
// package, with no promise of stability. docs/internals/storage.md lists the keys.
package redisstore

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cellblock/cellblock/session"
)

const (
	prefix  = "cellblock:"
	version = "1"

	connectTimeout = 3 * time.Second
	recordsPerTrip = 500
)

// debugLog takes go-redis's own messages, which repeat the errors it returns.
type debugLog struct{}

func (debugLog) Printf(ctx context.Context, format string, args ...any) {
	slog.DebugContext(ctx, fmt.Sprintf(format, args...))
}

func init() { redis.SetLogger(debugLog{}) }

// A Store implements session.Store and session.Directory.
type Store struct {
	client *redis.Client
	// With Sentinel, master is the name that the sentinels watch.
	master    string
	sentinels []*redis.SentinelClient
}

// Open connects to Redis, and checks the version of the keys there.
func Open(ctx context.Context, address string) (*Store, error) {
	s, where, err := connect(address)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout*time.Duration(1+len(s.sentinels)))
	defer cancel()
	if err := s.checkVersion(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("use Redis at %s: %w", where, err), s.Close())
	}
	return s, nil
}

func (s *Store) checkVersion(ctx context.Context) error {
	found, err := s.client.Get(ctx, prefix+"version").Result()
	if errors.Is(err, redis.Nil) {
		return s.client.SetNX(ctx, prefix+"version", version, 0).Err()
	}
	if err == nil && found != version {
		return fmt.Errorf("the keys have version %.20q, and this Cellblock reads version %s: upgrade it", found, version)
	}
	return err
}

// Identity implements session.Store.
func (s *Store) Identity(ctx context.Context, fresh string) (string, error) {
	id, err := s.client.Get(ctx, prefix+"identity").Result()
	if !errors.Is(err, redis.Nil) { // a Redis at its memory limit refuses even a write that changes nothing
		return id, err
	}
	if err := s.client.SetNX(ctx, prefix+"identity", fresh, 0).Err(); err != nil {
		return "", err
	}
	return s.client.Get(ctx, prefix+"identity").Result()
}

// Position implements session.Store.
func (s *Store) Position(ctx context.Context, feed string) (uint64, error) {
	position, err := s.client.HGet(ctx, prefix+"feeds", feed).Uint64()
	if errors.Is(err, redis.Nil) {
		return 0, nil
	}
	return position, err
}

// Records implements session.Store.
func (s *Store) Records(ctx context.Context) ([][]byte, error) {
	return s.recordsIn(ctx, prefix+"sessions")
}

// Group implements session.Directory.
func (s *Store) Group(ctx context.Context, group string) ([][]byte, error) {
	return s.recordsIn(ctx, prefix+"group:"+group)
}

// Record implements session.Directory.
func (s *Store) Record(ctx context.Context, id string) ([][]byte, error) {
	return s.records(ctx, []string{id})
}

func (s *Store) recordsIn(ctx context.Context, set string) ([][]byte, error) {
	ids, err := s.client.SMembers(ctx, set).Result()
	if err != nil {
		return nil, err
	}
	return s.records(ctx, ids)
}

func (s *Store) records(ctx context.Context, ids []string) (records [][]byte, err error) {
	for chunk := range slices.Chunk(ids, recordsPerTrip) {
		pipeline := s.client.Pipeline()
		var replies []*redis.SliceCmd
		for _, id := range chunk {
			replies = append(replies, pipeline.HMGet(ctx, prefix+"record:"+id, "json"))
		}
		if _, err := pipeline.Exec(ctx); err != nil {
			return nil, err
		}
		for _, reply := range replies {
			if record, ok := reply.Val()[0].(string); ok { // unless deleted meanwhile
				records = append(records, []byte(record))
			}
		}
	}
	return records, nil
}

// Table implements session.Store.
func (s *Store) Table(ctx context.Context, id string, table session.Table) (values [][]byte, err error) {
	stored, err := s.client.HVals(ctx, prefix+string(table)+":"+id).Result()
	for _, value := range stored {
		values = append(values, []byte(value))
	}
	return values, err
}

// Garbage implements session.Store.
func (s *Store) Garbage(ctx context.Context, limit int) ([]string, error) {
	return s.client.SRandMemberN(ctx, prefix+"garbage", int64(limit)).Result()
}

// ForgetGarbage implements session.Store.
func (s *Store) ForgetGarbage(ctx context.Context, keys []string) error {
	return s.client.SRem(ctx, prefix+"garbage", keys).Err()
}

// Close implements session.Store.
func (s *Store) Close() error {
	err := s.client.Close()
	for _, sentinel := range s.sentinels {
		err = errors.Join(err, sentinel.Close())
	}
	return err
}

var (
	_ session.Store     = (*Store)(nil)
	_ session.Directory = (*Store)(nil)
)
