package session

import (
	"context"
	"maps"
	"slices"
)

// A Table is a set of named values that a session has beside its record, so that a
// change writes only those that it touches. Each value holds its own name.
type Table string

// The tables. Their names are part of the stores' keys.
const (
	VariablesTable Table = "variables"
	RequestsTable  Table = "requests"
	KeysTable      Table = "keys"
	PagesTable     Table = "pages"
)

// Tables lists them all.
var Tables = []Table{VariablesTable, RequestsTable, KeysTable, PagesTable}

// A TableUpdate changes one table of a session.
type TableUpdate struct {
	// Reset empties the table first.
	Reset bool
	// Values maps names to JSON. An empty value removes the name.
	Values map[string][]byte
}

// A tableChange is the effect of some changes on a table.
type tableChange[T any] struct {
	isReset bool
	values  map[string]*T // nil for a removed one
}

func (c *tableChange[T]) reset() { c.isReset, c.values = true, nil }

func (c *tableChange[T]) set(name string, value *T) {
	if c.values == nil {
		c.values = map[string]*T{}
	}
	c.values[name] = value
}

func (c tableChange[T]) clone() tableChange[T] {
	c.values = maps.Clone(c.values)
	return c
}

// addTo encodes the change, unless it has no effect.
func (c tableChange[T]) addTo(updates map[Table]TableUpdate, table Table) (err error) {
	if !c.isReset && len(c.values) == 0 {
		return nil
	}
	values := make(map[string][]byte, len(c.values))
	for name, value := range c.values {
		if values[name] = nil; value != nil {
			if values[name], err = encode(value); err != nil {
				return err
			}
		}
	}
	updates[table] = TableUpdate{c.isReset, values}
	return nil
}

// over gives the values that the change leaves of a saved table.
func (c tableChange[T]) over(ctx context.Context, saved [][]byte, nameOf func(T) string) ([]T, error) {
	values, err := decodeAll[T](ctx, func() ([][]byte, error) { return saved, nil })
	values = slices.DeleteFunc(values, func(value T) bool {
		_, isChanged := c.values[nameOf(value)]
		return isChanged || c.isReset
	})
	for _, value := range c.values {
		if value != nil {
			values = append(values, *value)
		}
	}
	return values, err
}

// readTable doesn't wait for the store to have the journal.
func readTable[T any](ctx context.Context, b *Book, id string, table Table) ([]T, error) {
	return decodeAll[T](ctx, func() ([][]byte, error) { return b.store.Table(ctx, id, table) })
}
