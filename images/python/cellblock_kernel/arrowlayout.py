"""Finds where a pyarrow array's or a polars series' buffers lie, without reading them.

See https://arrow.apache.org/docs/format/CDataInterface.html for the structures and formats.
"""

import contextlib
import ctypes
from collections.abc import Iterator
from ctypes import POINTER, PYFUNCTYPE, c_char_p, c_int, c_int64, c_size_t, c_void_p
from dataclasses import dataclass, field
from typing import Any

from . import inert
from .memory import Unreadable

_Release = PYFUNCTYPE(None, c_void_p)
_Get = PYFUNCTYPE(c_int, c_void_p, c_void_p)
_open_capsule = PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Schema(ctypes.Structure):
    _fields_ = (
        *[(name, c_char_p) for name in ("format", "name", "metadata")],
        *[(name, c_int64) for name in ("flags", "n_children")],
        ("children", POINTER(c_size_t)),
        ("dictionary", c_size_t),
        ("release", _Release),
        ("private_data", c_void_p),
    )


class _Array(ctypes.Structure):
    _fields_ = (
        *[(n, c_int64) for n in ("length", "null_count", "offset", "n_buffers", "n_children")],
        *[(name, POINTER(c_size_t)) for name in ("buffers", "children")],
        ("dictionary", c_size_t),
        ("release", _Release),
        ("private_data", c_void_p),
    )


class _Stream(ctypes.Structure):
    _fields_ = (("get_schema", _Get), ("get_next", _Get))


@dataclass
class Layout:
    format: str
    length: int
    offset: int
    buffers: list[int]  # Addresses; 0 for one that is absent.
    name: str = ""
    children: list["Layout"] = field(default_factory=list)
    dictionary: "Layout | None" = None


def chunks(store: Any, start: int, stop: int) -> Iterator[tuple[Layout, int, int]]:
    """Each chunk with some of these rows, and their range in it. It is good until the next."""
    is_polars = inert.library(store) == "polars"
    with contextlib.closing(_exported(store) if is_polars else _pyarrow_chunks(store)) as pieces:
        for length, layout in pieces:
            if max(start, 0) < min(stop, length):
                yield layout(), max(start, 0), min(stop, length)
            start, stop = start - length, stop - length
            if stop <= 0:
                return


def _pyarrow_chunks(store: Any) -> Any:
    # Not by export, for which pyarrow would count the nulls, and so read them.
    _check_type(store.type)
    for chunk in store.iterchunks() if hasattr(store, "iterchunks") else [store]:
        yield len(chunk), lambda chunk=chunk: _of_pyarrow(chunk)


def _check_type(kind: Any) -> None:
    """pyarrow asks an extension type for the class of its arrays."""
    if inert.library(kind) not in ("pyarrow", "pandas"):
        raise Unreadable(f"only its own code can read a {inert.class_name(type(kind))}")
    for position in range(kind.num_fields):
        _check_type(kind.field(position).type)


def _of_pyarrow(array: Any, name: str = "") -> Layout:
    array = getattr(array, "storage", array)
    kind = array.type
    capsule = kind.__arrow_c_schema__()
    form = _Schema.from_address(_open_capsule(capsule, b"arrow_schema")).format.decode()
    buffers = [0 if buffer is None else buffer.address for buffer in array.buffers()]
    layout = Layout(form, len(array), array.offset, buffers, name)
    if form == "+s":
        layout.children = [_of_pyarrow(array.field(i), f.name) for i, f in enumerate(kind)]
        for child in layout.children:  # `field` has added the parent's.
            child.offset -= layout.offset
            child.length += layout.offset
    elif form in ("+l", "+L", "+m") or form.startswith("+w"):
        layout.children = [_of_pyarrow(array.values)]
    elif hasattr(kind, "index_type"):
        layout.dictionary = _of_pyarrow(array.dictionary)
    return layout


def _exported(series: Any) -> Any:
    capsule = series.__arrow_c_stream__()
    address = _open_capsule(capsule, b"arrow_array_stream")
    stream, schema, array = _Stream.from_address(address), _Schema(), _Array()
    try:
        if stream.get_schema(address, ctypes.addressof(schema)):
            raise Unreadable("polars does not export it")
        while not stream.get_next(address, ctypes.addressof(array)) and array.release:
            yield array.length, lambda: _of_export(schema, array)
            array.release(ctypes.addressof(array))
    finally:
        for exported in (array, schema):
            if exported.release:
                exported.release(ctypes.addressof(exported))


def _of_export(schema: _Schema, array: _Array) -> Layout:
    def beneath(schema_address: int, array_address: int) -> Layout:
        return _of_export(_Schema.from_address(schema_address), _Array.from_address(array_address))

    return Layout(
        schema.format.decode(),
        array.length,
        array.offset,
        array.buffers[: array.n_buffers],
        (schema.name or b"").decode(),
        [beneath(schema.children[i], array.children[i]) for i in range(array.n_children)],
        beneath(schema.dictionary, array.dictionary) if array.dictionary else None,
    )
