"""A number that changes when a value does, as far as a bounded look can tell.

The bounds count elements, never time, so an unchanged value always gives the same number.
"""

from itertools import islice
from types import FunctionType, ModuleType
from typing import Any

from . import arrays, inert, ndarrays, stores
from .memory import Unreadable

_ELEMENTS = 600
_MAX_DEPTH = 5
_ENDS = 100
_WHOLE_BYTES = 1 << 16
_COLUMNS = 50
_ARRAY_COST = 10
_OBJECTS = 20
_CHARACTERS = 256
_ARROW_BYTES = 1 << 18


def is_small_constant(value: Any) -> bool:
    """Whether the value cannot change, and nobody could notice its being kept alive."""
    cls = type(value)
    if cls is str or cls is bytes:
        return len(value) <= 256
    if cls is int:
        return bool(value.bit_length() <= 256)
    return cls is float or cls is bool or value is None or cls is complex


def fingerprint(value: object, array: arrays.Array | None = None) -> int:
    """`array` is the value, if the caller has recognised it already."""
    try:
        return hash(_Walk().visit(value, 0, array))
    except BaseException:  # A panic in polars is no Exception.
        return id(type(value))


class _Walk:
    def __init__(self) -> None:
        self.left = _ELEMENTS

    def visit(self, value: Any, depth: int, array: arrays.Array | None = None) -> object:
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
        if array := array or arrays.recognise(value):
            return id(cls), tuple(array.shape), array.is_masked or self.array(array, depth)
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
            return self.column(array, 0, depth)
        names = array.column_names(_COLUMNS)
        positions = list(range(len(names)))
        if array.is_frame and array.shape[1] > _COLUMNS:
            positions.append(array.shape[1] - 1)
        labels = tuple([name for name in names if is_small_constant(name)])
        # An index cannot change, only be replaced.
        index = id(array.index) if isinstance(array, arrays.Pandas) else 0
        return labels, index, tuple([self.column(array, i, depth) for i in positions])

    def column(self, array: arrays.Array, position: int, depth: int) -> object:
        # Making that safe takes milliseconds, which is too long for every sweep.
        if isinstance(array, arrays.Polars) and array.is_read_by_polars(position):
            return array.dtype_name(position)
        try:
            return self.store(array.column(position), depth)
        except Unreadable:
            return None

    def store(self, store: Any, depth: int) -> object:
        self.left -= _ARRAY_COST
        if (array := ndarrays.plain(store)) is not None:
            return self.ndarray(array, depth)
        if not stores.is_known(store):
            return id(type(store))
        if inert.library(store) != "pandas":
            return stores.dtype_name(store), self.arrow(store, depth)
        # pandas' own arrays wrap numpy's, or an immutable Arrow array that a write replaces.
        parts = [
            id(part) if inert.library(part) == "pyarrow" else self.store(part, depth)
            for part in stores.parts(store)
        ]
        return stores.dtype_name(store), tuple(parts)

    def arrow(self, store: Any, depth: int) -> object:
        ends = stores.elements(store, 0, _ENDS, _CHARACTERS, _ARROW_BYTES)
        if (length := len(store)) > _ENDS:
            ends += stores.elements(store, length - _ENDS, length, _CHARACTERS, _ARROW_BYTES)
        # Any other column's values were made just now, of Python's own classes.
        return self.each(ends, depth) if stores.dtype_name(store) == "Object" else repr(ends)

    def ndarray(self, array: Any, depth: int) -> object:
        dtype = array.dtype
        if dtype.hasobject:
            if dtype.kind not in "OT" or self.left <= 0:
                return dtype.str
            ends = [ndarrays.objects(end) for end in _corners(array, _OBJECTS)]
            return self.each([value for end in ends for value in end], depth)
        if array.nbytes <= _WHOLE_BYTES:
            return dtype.str, hash(ndarrays.data(array))
        # Only the ends: reading a page that was never written would allocate it.
        count = _WHOLE_BYTES // 16 // array.itemsize
        return dtype.str, count and hash(tuple(map(ndarrays.data, _corners(array, count))))


def _corners(array: Any, count: int) -> list[Any]:
    if array.size <= 2 * count:
        return [array]
    return [ndarrays.corner(array, count), ndarrays.corner(array, count, last=True)]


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
