"""A number that changes when a value does, as far as a bounded look can tell.

The bounds count elements, never time, so an unchanged value always gives the same number.
"""

import zlib
from itertools import islice
from types import FunctionType, ModuleType
from typing import Any

from . import arrays, inert

_ELEMENTS = 600
_MAX_DEPTH = 5
_ENDS = 100
_WHOLE_BYTES = 1 << 16
_COLUMNS = 50
_ARRAY_COST = 10


def is_small_constant(value: Any) -> bool:
    """Whether the value cannot change, and nobody could notice its being kept alive."""
    cls = type(value)
    if cls is str or cls is bytes:
        return len(value) <= 256
    if cls is int:
        return bool(value.bit_length() <= 256)
    return cls is float or cls is bool or value is None or cls is complex


def fingerprint(value: object) -> int:
    try:
        return hash(_Walk().visit(value, 0))
    except Exception:
        return id(type(value))


class _Walk:
    def __init__(self) -> None:
        self.left = _ELEMENTS

    def visit(self, value: Any, depth: int) -> object:
        self.left -= 1
        cls = type(value)
        if is_small_constant(value):
            # -1 and -2 hash alike, and so do 1, 1.0 and True. A NaN hashes by its address.
            return id(cls), repr(value) if cls is float else value, cls is int and value == -1
        if cls is int:
            return value.bit_length(), value & 0xFFFFFFFFFFFF
        if cls is str or cls is bytes or cls is bytearray:
            ends = value[:4096] + value[-4096:]
            return id(cls), len(value), bytes(ends) if cls is bytearray else ends
        base = inert.container_base(value)
        if self.left <= 0 or depth >= _MAX_DEPTH:
            return id(cls), base and base.__len__(value)
        if base:
            return id(cls), base.__len__(value), self.each(_ends(value, base), depth)
        if cls is FunctionType:
            return id(value.__code__)
        if issubclass(cls, (ModuleType, type)):
            return id(value)
        if array := arrays.recognise(value):
            return id(cls), tuple(array.shape), array.readable and self.array(array, depth)
        fields = inert.fields(value, _ENDS)
        if not inert.is_users(cls):
            # Libraries fill private caches when an object is merely read.
            if depth:
                return id(value)
            fields = [pair for pair in fields if not pair[0].startswith("_")]
        return id(cls), self.each([part for pair in fields for part in pair], depth)

    def each(self, values: list[Any], depth: int) -> tuple[object, ...]:
        return tuple([self.visit(value, depth + 1) for value in values])

    def array(self, array: arrays.Array, depth: int) -> object:
        if array.library == "numpy":
            return self.store(array.plain, depth)
        plain = array.plain
        if array.is_frame:
            names = array.column_names(_COLUMNS)
            positions = [*range(len(names)), array.shape[1] - 1] if names else []
        else:
            names, positions = [plain.name], [0]
        labels = tuple([name for name in names if is_small_constant(name)])
        # An index cannot change, only be replaced.
        index = id(plain.index) if array.library == "pandas" else 0
        return labels, index, tuple([self.store(array.column(i), depth) for i in positions])

    def store(self, store: Any, depth: int) -> object:
        self.left -= _ARRAY_COST
        if type(store) is inert.loaded("numpy", "ndarray"):
            return self.ndarray(store, depth)
        if not arrays.is_known(store):
            return id(type(store))
        if inert.class_module(type(store)).startswith("polars"):
            if store.dtype.is_nested() or store.dtype.is_object():
                return str(store.dtype)
            ends = store.head(_ENDS).to_list() + store.tail(_ENDS).to_list()
            return str(store.dtype), repr([v[:256] if type(v) in (str, bytes) else v for v in ends])
        # pandas' own arrays wrap numpy's, or an immutable Arrow array that a write replaces.
        wrapped = [getattr(store, name, None) for name in ("_ndarray", "_mask", "_pa_array")]
        if wrapped[1] is not None:
            wrapped.append(store._data)
        ndarray = inert.loaded("numpy", "ndarray")
        parts = [self.ndarray(w, depth) if type(w) is ndarray else id(w) for w in wrapped]
        return str(store.dtype), tuple(parts)

    def ndarray(self, array: Any, depth: int) -> object:
        if array.dtype.hasobject:
            if array.dtype.kind not in "OT" or self.left <= 0:
                return array.dtype.str
            flat = array.flat if array.dtype.kind == "O" else array[(0,) * max(array.ndim - 1, 0)]
            return self.each(flat[:20].tolist() + flat[-20:].tolist(), depth)
        if array.nbytes <= _WHOLE_BYTES:
            return array.dtype.str, zlib.crc32(array.tobytes())
        # Only the ends: reading a page that was never written would allocate it.
        count = _WHOLE_BYTES // 16 // array.itemsize
        ends = array.flat[:count].tobytes() + array.flat[array.size - count :].tobytes()
        return array.dtype.str, zlib.crc32(ends)


def _ends(value: Any, base: Any) -> list[Any]:
    """A container's first and last elements; for a dict, keys and values in turn."""
    items = inert.first_items(value, base, _ENDS)
    if base.__len__(value) > _ENDS and base is not set and base is not frozenset:
        if base is tuple:
            items += tuple.__getitem__(value, slice(-_ENDS, None))
        else:
            last = reversed(dict.items(value)) if base is dict else base.__reversed__(value)
            items += islice(last, _ENDS)
    return [part for pair in items for part in pair] if base is dict else items
