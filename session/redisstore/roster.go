package redisstore

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	rosterKey   = prefix + "nodes"
	replicaWait = 200 * time.Millisecond
)

var strikeScript = redis.NewScript(`
if redis.call('HGET', KEYS[1], ARGV[1]) == ARGV[2] then redis.call('HDEL', KEYS[1], ARGV[1]) end
return 0`)

// A Roster is a cluster's nodes, as one Redis process has them.
type Roster struct {
	// Server changes when Redis restarts or fails over, and so may have lost writes.
	Server  string
	Entries map[string]string
}

// Enrol sets a node's entry, and returns the roster as it was just before.
func (s *Store) Enrol(ctx context.Context, node, entry string) (Roster, error) {
	return s.roster(ctx, func(p redis.Pipeliner) { p.HSet(ctx, rosterKey, node, entry) })
}

// Roster reads the nodes' entries.
func (s *Store) Roster(ctx context.Context) (Roster, error) {
	return s.roster(ctx, func(redis.Pipeliner) {})
}

// Strike removes a node's entry, unless it has changed.
func (s *Store) Strike(ctx context.Context, node, entry string) error {
	return strikeScript.Run(ctx, s.client, []string{rosterKey}, node, entry).Err()
}

func (s *Store) roster(ctx context.Context, then func(redis.Pipeliner)) (Roster, error) {
	info := redis.NewInfoCmd(ctx, "info", "server")
	var entries *redis.MapStringStringCmd
	if _, err := s.client.TxPipelined(ctx, func(p redis.Pipeliner) error {
		entries = p.HGetAll(ctx, rosterKey)
		then(p)
		return p.Process(ctx, info)
	}); err != nil {
		return Roster{}, err
	}
	roster := Roster{Server: info.Item("Server", "run_id"), Entries: entries.Val()}
	if roster.Server == "" {
		return Roster{}, errors.New("INFO gives no run_id, so a failover could go unnoticed")
	}
	return roster, s.confirmMaster(ctx, roster.Server)
}

// runReplicated runs a script that writes. With Sentinel it then waits for a
// replica, or failing that makes sure that this Redis is still the master.
func (s *Store) runReplicated(ctx context.Context, script *redis.Script, args []any) ([]string, error) {
	if len(s.sentinels) == 0 {
		return script.Run(ctx, s.client, nil, args...).StringSlice()
	}
	conn := s.client.Conn()
	defer conn.Close()
	reply, err := script.Run(ctx, conn, nil, args...).StringSlice()
	if err == nil && conn.Wait(ctx, 1, replicaWait).Val() == 0 {
		err = s.confirmMaster(ctx, conn.InfoMap(ctx, "server").Item("Server", "run_id"))
	}
	return reply, err
}

// confirmMaster keeps a node that is cut off together with an old master from
// trusting it. A failover needs most of the sentinels, and so does this.
func (s *Store) confirmMaster(ctx context.Context, server string) error {
	if len(s.sentinels) == 0 {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	votes := make(chan bool, len(s.sentinels))
	for _, sentinel := range s.sentinels {
		go func() { votes <- sentinel.Master(ctx, s.master).Val()["runid"] == server && server != "" }()
	}
	agreed := 0
	for range s.sentinels {
		if <-votes {
			if agreed++; 2*agreed > len(s.sentinels) {
				return nil
			}
		}
	}
	return fmt.Errorf("only %d of the %d sentinels say that this Redis is the master", agreed, len(s.sentinels))
}
