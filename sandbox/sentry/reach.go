package sentry

import (
	"reflect"
	"unsafe"
)

// Value gives a field of gVisor's, exported or not, to read or set. It follows
// names through pointers and interfaces.
func Value(from any, names ...string) reflect.Value {
	value := reflect.ValueOf(from)
	for _, name := range names {
		for value.Kind() != reflect.Struct {
			value = value.Elem()
		}
		value = value.FieldByName(name)
	}
	return reflect.NewAt(value.Type(), unsafe.Pointer(value.UnsafeAddr())).Elem()
}

// Field is the address of a Value whose type has a name here.
func Field[T any](from any, names ...string) *T { return Value(from, names...).Addr().Interface().(*T) }
