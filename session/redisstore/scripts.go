package redisstore

import (
	"context"
	_ "embed"
	"errors"
	"strconv"

	"github.com/redis/go-redis/v9"

	"github.com/cellblock/cellblock/session"
)

var (
	//go:embed apply.lua
	applySource string
	//go:embed read.lua
	readSource string

	applyScript = redis.NewScript(applySource)
	readScript  = redis.NewScript(readSource)
)

// Apply implements session.Store.
func (s *Store) Apply(ctx context.Context, batch session.Batch) (session.Receipt, error) {
	args := []any{prefix, version, int(session.TombstoneLife.Seconds()), batch.Feed, batch.From, batch.To, len(batch.Updates)}
	for _, update := range batch.Updates {
		args = appendUpdate(args, update)
	}
	reply, err := s.runReplicated(ctx, applyScript, args)
	if errors.Is(err, redis.Nil) {
		return session.Receipt{}, session.ErrPosition
	} else if err != nil {
		return session.Receipt{}, err
	}
	return session.Receipt{Garbage: reply[0] == "1", Refused: reply[1:]}, nil
}

func appendUpdate(args []any, u session.Update) []any {
	args = append(args, u.ID, u.Epoch, u.Record, u.Group, u.KeepRecord, u.Delete, len(u.Garbage))
	for _, key := range u.Garbage {
		args = append(args, key)
	}
	tables := u.Tables
	if u.Delete {
		tables = map[session.Table]session.TableUpdate{}
		for _, table := range session.Tables {
			tables[table] = session.TableUpdate{Reset: true}
		}
	}
	args = append(args, len(tables))
	for table, update := range tables {
		args = append(args, string(table), update.Reset, len(update.Values))
		for name, value := range update.Values {
			args = append(args, name, value)
		}
	}
	args = append(args, len(u.Executions))
	for _, e := range u.Executions {
		number := strconv.FormatUint(e.Number, 10)
		args = append(args, number, e.Length, e.State, e.Final)
		if len(e.Head.JSON) > 0 {
			args = append(args, len(e.Slots)+1, number, e.Head.JSON, e.Head.Blob)
		} else {
			args = append(args, len(e.Slots))
		}
		for _, slot := range e.Slots {
			args = append(args, number+":"+strconv.Itoa(slot.Index), slot.JSON, slot.Blob)
		}
	}
	return args
}

// Executions implements session.Store.
func (s *Store) Executions(ctx context.Context, id string, w session.Window) ([]session.StoredExecution, error) {
	args := []any{w.Bytes, w.FirstSlot}
	for i := range w.Count {
		args = append(args, w.Number(i))
	}
	reply, err := readScript.Run(ctx, s.client, []string{prefix + "history:" + id}, args...).StringSlice()
	if err != nil {
		return nil, err
	}
	integer := func(text string) int {
		n, parseErr := strconv.Atoi(text)
		err = errors.Join(err, parseErr)
		return n
	}
	var found []session.StoredExecution
	for len(reply) > 0 {
		e := session.StoredExecution{
			Number: w.Number(integer(reply[0])), Head: session.Value{JSON: []byte(reply[1])},
			State: []byte(reply[2]), Length: integer(reply[3]), Slots: make([]session.StoredSlot, integer(reply[4])),
		}
		reply = reply[5:]
		for i := range e.Slots {
			e.Slots[i].Index, e.Slots[i].JSON, reply = integer(reply[0]), []byte(reply[1]), reply[2:]
		}
		found = append(found, e)
	}
	return found, err
}
