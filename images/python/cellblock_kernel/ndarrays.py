"""Copies numpy arrays without ever following their pointers.

An array's pointer is good only until somebody closes, truncates or resizes what lies behind it,
which another thread can do between any two steps. So a view serves only to say where its elements
are. They are fetched from the array that owns them, in one step of C that checks the bounds and
keeps the GIL, or else by the operating system.
"""

import ctypes
import mmap
from functools import partial
from typing import Any

from . import inert, memory
from .memory import Unreadable

_MAX_LENDERS = 32
_pointer_at = ctypes.c_size_t.from_address


def plain(value: object) -> Any:
    """The array as one of exactly numpy's class, or None if the value is no array."""
    ndarray = inert.loaded("numpy", "ndarray")
    if type(value) is ndarray:
        return value
    return ndarray.view(value, ndarray) if ndarray and inert.is_a(value, ndarray) else None


def corner(array: Any, count: int, last: bool = False) -> Any:
    """A view of the first or last `count` elements, and of up to as many more."""
    if array.size <= count:
        return array
    slices = []
    for length in reversed(array.shape):
        slices.append(slice(max(length - count, 0), None) if last else slice(count))
        count = -(-count // length)
    return array[tuple(reversed(slices))]


def copy(array: Any, depth: int = 0) -> Any:
    """With a `depth`, the arrays so far down among its objects are copies too."""
    memory.check_size(array.nbytes)
    ndarray, dtype = type(array), array.dtype
    if not dtype.hasobject:
        return ndarray(array.shape, dtype, data(array))
    if dtype.names:
        result = ndarray(array.shape, dtype)
        for name in dtype.names:
            result[name] = copy(array[name], depth)
        return result
    result = ndarray(array.size, dtype)
    for position, item in enumerate(objects(array)):
        result[position] = detached(item, depth)
    return result.reshape(array.shape)


def detached(value: Any, depth: int) -> Any:
    """The value, with copies for the arrays that it is or that Python's containers hold in it."""
    cls = type(value)
    if not depth or cls is str:
        return value
    if cls is list or cls is tuple:
        return cls([detached(item, depth - 1) for item in value])
    if cls is dict:
        return {key: detached(item, depth - 1) for key, item in list(value.items())}
    if (array := plain(value)) is None or "_mask" in inert.attributes(value):
        return value
    return copy(array, depth - 1)


def data(array: Any) -> bytes:
    """The bytes of an array that holds no objects, row by row."""
    size = array.nbytes
    if not size:
        return b""
    memory.check_size(size)
    ndarray, owner = type(array), _owner(array)
    if type(owner) is not ndarray or not owner.flags.forc or owner.dtype.hasobject:
        return _data_by_system(array)
    start = _address(array) - _address(owner)
    # Nested maps are one step: the interpreter, which alone changes threads, is not entered.
    if array.flags.c_contiguous:
        views = map(ndarray, [size], "B", [owner], [start])
    else:
        reaches = [(n - 1) * step for n, step in zip(array.shape, array.strides, strict=True)]
        before = -sum(reach for reach in reaches if reach < 0)
        start, size = start - before, sum(map(abs, reaches)) + array.itemsize
        spans = map(ndarray, [size], "B", [owner], [start])
        views = map(
            ndarray, [array.shape], [f"V{array.itemsize}"], spans, [before], [array.strides]
        )
    if start < 0:
        raise Unreadable
    try:
        return next(map(bytes, views))
    except (TypeError, ValueError):
        raise Unreadable from None


def objects(array: Any) -> list[Any]:
    """The elements of an array of objects or of numpy's strings, row by row."""
    if not array.size:
        return []
    owner = _owner(array)
    if owner is None:
        raise Unreadable("nothing shows that its objects still exist")
    ndarray = type(array)
    whole = owner if type(owner) is ndarray else ndarray.view(owner, ndarray)
    start, width = _address(array) - _address(whole), whole.itemsize
    offsets = _offsets(start, array.shape, array.strides)
    if min(offsets) < 0 or max(offsets) >= whole.nbytes:
        raise Unreadable
    places: list[Any]
    if whole.flags.c_contiguous:
        places = [offset // width for offset in offsets]
    else:
        axes = list(zip(whole.strides, whole.shape, strict=True))
        places = [tuple([offset // step % n for step, n in axes]) for offset in offsets]
    try:
        items = list(map(partial(ndarray.item, owner), places))
    except (IndexError, ValueError):
        raise Unreadable from None
    if not whole.dtype.names:
        return items
    for position, name in enumerate(whole.dtype.names):
        dtype, offset = whole.dtype.fields[name][:2]
        if offset == start % width and dtype.kind == "O":
            return [item[position] for item in items]
    raise Unreadable("its objects lie in a nested field")


def _address(array: object) -> int:
    # The first member of numpy's structure. `__array_interface__` takes ten times as long.
    return _pointer_at(id(array) + object.__basicsize__).value


def _owner(array: Any) -> Any:
    """The array that the memory belongs to, or None if it is not numpy's."""
    ndarray, lender = type(array), array.base
    if lender is None:
        return array if array.flags.owndata else None
    if type(lender) is ndarray and lender.flags.owndata:
        return lender
    lender = array
    for _ in range(_MAX_LENDERS):
        cls = type(lender)
        if issubclass(cls, ndarray):
            base = ndarray.base.__get__(lender)
            if ndarray.flags.__get__(lender).owndata:
                return lender
            # Rust's arrays, such as polars gives, cannot be resized or freed.
            if inert.class_name(type(base)) == "PySliceContainer":
                return lender
            lender = base
        elif cls is memoryview:
            try:
                lender = lender.obj
            except ValueError:
                return None
        elif issubclass(cls, mmap.mmap):
            # Something else may have been mapped at its address since.
            if vars(mmap.mmap)["closed"].__get__(lender):
                raise Unreadable
            return None
        elif inert.class_name(cls) in ("memoryview", "_memoryviewslice"):  # Cython's.
            lender = lender.base
        elif (lender := inert.attributes(lender).get("base")) is None:  # As in `as_strided`.
            return None
    return None


def _offsets(start: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> list[int]:
    if len(shape) == 1 and strides[0]:
        return list(range(start, start + shape[0] * strides[0], strides[0]))
    offsets = [start]
    for length, stride in zip(shape, strides, strict=True):
        offsets = [offset + i * stride for offset in offsets for i in range(length)]
    return offsets


def _data_by_system(array: Any) -> bytes:
    shape, strides, run = array.shape, array.strides, array.itemsize
    while shape and (strides[-1] == run or shape[-1] == 1):
        run *= shape[-1]
        shape, strides = shape[:-1], strides[:-1]
    with memory.Reader() as reader:
        return reader.gather(_offsets(_address(array), shape, strides), run)
