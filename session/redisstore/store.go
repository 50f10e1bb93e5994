// Package redisstore is the session store in Redis. It is the server's own
// package, with no promise of stability. docs/storage.md lists the keys.
package redisstore

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"slices"
	"strings"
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

// The URL is never quoted, since any part of a malformed one may be a password.
var errURL = errors.New("the Redis URL is not valid: write redis://[USER:PASSWORD@]HOST[:PORT][/DB], " +
	"rediss://… for TLS or unix:///PATH, with the password percent-encoded and only options that go-redis knows")

// debugLog takes go-redis's own messages, which repeat the errors it returns.
type debugLog struct{}

func (debugLog) Printf(ctx context.Context, format string, args ...any) {
	slog.DebugContext(ctx, fmt.Sprintf(format, args...))
}

func init() { redis.SetLogger(debugLog{}) }

// A Store implements session.Store.
type Store struct{ client *redis.Client }

// Open connects to Redis, and checks the version of the keys there.
func Open(ctx context.Context, address string) (*Store, error) {
	options, err := parseURL(address)
	if err != nil {
		return nil, err
	}
	s := &Store{redis.NewClient(options)}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if err := s.checkVersion(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("use Redis at %s: %w", options.Addr, err), s.Close())
	}
	return s, nil
}

func parseURL(address string) (*redis.Options, error) {
	address = strings.TrimSpace(address)
	// A bare '#', '?' or '/' in a password would turn its start into the host.
	parsed, err := url.Parse(address)
	if err != nil || parsed.Opaque != "" || strings.Contains(address, "#") || parsed.Host != "" && strings.Contains(parsed.RawQuery+parsed.Path, "@") {
		return nil, errURL
	}
	options, err := redis.ParseURL(address)
	if err != nil {
		return nil, errURL
	}
	options.ContextTimeoutEnabled = true
	options.DialerRetries = 1 // the book does the retrying
	if options.MaxRetries == 0 {
		options.MaxRetries = 1
	}
	if options.DialTimeout == 0 {
		options.DialTimeout = connectTimeout
	}
	return options, nil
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
	ids, err := s.client.SMembers(ctx, prefix+"sessions").Result()
	if err != nil {
		return nil, err
	}
	var records [][]byte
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

// Variables implements session.Store.
func (s *Store) Variables(ctx context.Context, id string) (variables [][]byte, err error) {
	values, err := s.client.HVals(ctx, prefix+"variables:"+id).Result()
	for _, value := range values {
		variables = append(variables, []byte(value))
	}
	return variables, err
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
func (s *Store) Close() error { return s.client.Close() }

var _ session.Store = (*Store)(nil)
