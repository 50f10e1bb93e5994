"""A short text for any value, in bounded time and without calling its `__repr__`."""

import datetime
import enum
import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from . import arrays, inert, masking, ndarrays, stores, times
from .masking import ELLIPSIS
from .memory import Unreadable

LENGTH = 120
_MAX_DEPTH = 4
_MAX_INT_BITS = 2000  # Below the lowest limit that Python allows for int to str.
_COLUMN_VALUES = 5
_READ_BYTES = 1 << 20
_DTYPES = {
    "numpy": ("numpy", "dtype"),
    "pandas": ("pandas.api.extensions", "ExtensionDtype"),
    "polars": ("polars", "DataType"),
    "pyarrow": ("pyarrow", "DataType"),
}
_BRACKETS = {list: "[]", tuple: "()", dict: "{}", set: "{}"}
_ZONE_MODULES = ("datetime", "zoneinfo", "pytz", "dateutil")
# Classes, not their subclasses, whose text is short and comes from the library alone.
_PLAIN_TEXT = {
    ("datetime", "date"),
    ("datetime", "time"),
    ("datetime", "datetime"),
    ("datetime", "timedelta"),
    ("decimal", "Decimal"),
    ("fractions", "Fraction"),
    ("uuid", "UUID"),
    ("pathlib", "PosixPath"),
    ("pathlib", "PurePosixPath"),
    ("pandas", "Timestamp"),
    ("pandas", "Timedelta"),
    ("pandas", "Period"),
    ("pandas", "Interval"),
    ("pandas", "NaTType"),
    ("pandas", "NAType"),
}


def preview(value: object, length: int = LENGTH) -> str:
    # Strings are masked as they are cut. This second pass is for numbers and names.
    return masking.label(_render(value, length, 0), length)


def name_text(value: object) -> str:
    """A column's name: a string as it is, anything else as its preview."""
    return masking.label(value) if type(value) is str else preview(value, 100)


def _render(value: Any, room: int, depth: int) -> str:
    cls = type(value)
    if value is None or cls is bool or cls is float or cls is complex:
        return repr(value)
    if cls is int:
        bits = value.bit_length()
        return repr(value) if bits <= _MAX_INT_BITS else f"<int of {bits} bits>"
    if cls is str:
        return repr(masking.clip(value[: masking.window(room)], room))
    if issubclass(cls, arrays.Array):
        return _array(value, room, depth)
    if inert.is_a(value, enum.Enum):
        member = inert.attributes(value).get("_name_")
        return f"{inert.class_name(cls)}.{member if type(member) is str else ELLIPSIS}"
    if issubclass(cls, str):
        start = str.__getitem__(value, slice(masking.window(room)))
        return repr(masking.clip(start, room))
    if issubclass(cls, (bytes, bytearray)):
        kind: Any = bytes if issubclass(cls, bytes) else bytearray
        data = kind.__getitem__(value, slice(masking.window(room)))
        return "b" + ascii(masking.clip(data.decode("latin-1"), room)).replace("\\u2026", ELLIPSIS)
    if base := inert.container_base(value):
        return _container(value, base, room, depth)
    if array := arrays.recognise(value):
        return _array(array, room, depth)
    if stores.is_index(value):
        labels = _store(lambda: value, len(value), room // 3 + 1, room, depth)
        return f"{inert.class_name(cls)}({labels})"
    return _code(value) or _scalar(value) or _instance(value, room, depth)


def _join(
    items: Iterable[Any], total: int, room: int, depth: int, render: Callable[[Any, int, int], str]
) -> str:
    """As many of the items as there is room for, and an ellipsis for the rest."""
    parts: list[str] = []
    for item in items if depth < _MAX_DEPTH else ():
        if room <= 0:
            break
        parts.append(render(item, room, depth + 1))
        room -= len(parts[-1]) + 2
    if len(parts) < total:
        parts.append(ELLIPSIS)
    return ", ".join(parts)


def _entry(pair: Sequence[object], room: int, depth: int) -> str:
    key = _render(pair[0], room, depth)
    return f"{key}: {_render(pair[1], max(room - len(key), 1), depth)}"


def _field(pair: tuple[str, object], room: int, depth: int) -> str:
    return f"{masking.clip(pair[0], room)}={_render(pair[1], room, depth)}"


def _container(value: Any, base: Any, room: int, depth: int) -> str:
    total = base.__len__(value)
    items = inert.first_items(value, base, room // 3 + 1)
    name = inert.class_name(type(value))
    names = inert.class_dict(type(value)).get("_fields") if base is tuple else None
    if type(names) is tuple and len(names) == total and all(type(n) is str for n in names[:64]):
        return f"{name}({_join(zip(names[:64], items, strict=False), total, room, depth, _field)})"
    text = _join(items, total, room, depth, _entry if base is dict else _render)
    if base is tuple and total == 1:
        text += ","
    if not total and (base is set or base is frozenset):
        return f"{name}()"
    left, right = tuple(_BRACKETS.get(base, "{}" if base is frozenset else "[]"))
    text = left + text + right
    return text if type(value) is base and base in _BRACKETS else f"{name}({text})"


def _array(array: arrays.Array, room: int, depth: int) -> str:
    if array.is_masked:
        return f"[{ELLIPSIS}]"
    if array.library == "numpy":
        count = min(room // 3 + 1, _READ_BYTES // max(array.store.itemsize, 1) + 1)
        try:
            corner = ndarrays.copy(ndarrays.corner(array.store, count))
        except Unreadable:
            return f"[{ELLIPSIS}]"
        rows = corner.tolist() if corner.dtype.names and corner.ndim == 1 else corner
        return _ndarray(array.shape, rows, room, depth)
    if not array.is_frame:
        return _store(partial(array.column, 0), array.shape[0], room // 3 + 1, room, depth)

    def column(pair: tuple[int, object], room: int, depth: int) -> str:
        store = partial(array.column, pair[0])
        values = _store(store, array.shape[0], _COLUMN_VALUES, room, depth)
        return f"{_render(pair[1], room, depth)}: {values}"

    names = enumerate(array.column_names(room // 6 + 1))
    return "{" + _join(names, array.shape[1], room, depth, column) + "}"


def _store(store: Callable[[], Any], total: int, count: int, room: int, depth: int) -> str:
    try:
        values = stores.elements(store(), 0, count, masking.window(room), _READ_BYTES)
    except Unreadable:
        values = []
    return f"[{_join(values, total, room, depth, _render)}]"


def _ndarray(shape: list[int], corner: Any, room: int, depth: int) -> str:
    if not shape:
        return _render(corner[()], room, depth + 1) if depth < _MAX_DEPTH else ELLIPSIS
    render = partial(_ndarray, shape[1:]) if shape[1:] else _render
    return f"[{_join(corner, shape[0], room, depth, render)}]"


def _code(value: Any) -> str:
    if type(value) is FunctionType:
        return f"{str.__str__(value.__name__)}({', '.join(_parameters(value))})"
    if type(value) is BuiltinFunctionType:
        return f"{value.__name__}({ELLIPSIS})"
    if inert.is_a(value, type):
        return f"class {inert.class_name(value)}"
    if inert.is_a(value, ModuleType):
        name = inert.attributes(value).get("__name__")
        return name if type(name) is str else ""
    return ""


def _parameters(function: FunctionType) -> list[str]:
    code = function.__code__
    named = code.co_argcount + code.co_kwonlyargcount
    rest = iter(code.co_varnames[named:])
    parameters = list(code.co_varnames[: code.co_argcount])
    if code.co_flags & 0x04:  # CO_VARARGS
        parameters.append("*" + next(rest))
    elif code.co_kwonlyargcount:
        parameters.append("*")
    parameters += code.co_varnames[code.co_argcount : named]
    if code.co_flags & 0x08:  # CO_VARKEYWORDS
        parameters.append("**" + next(rest))
    return parameters


def _scalar(value: Any) -> str:
    cls = type(value)
    library = inert.library(value)
    if cls is times.Precise:
        return str(value.text)
    if cls is range:
        bounds = [value.start, value.stop] + ([value.step] if value.step != 1 else [])
        return f"range({', '.join(_render(bound, LENGTH, 0) for bound in bounds)})"
    if library == "numpy" and inert.is_a(value, inert.loaded("numpy", "generic")):
        return "" if value.dtype.kind == "V" else str(value)
    if library in _DTYPES and (base := inert.loaded(*_DTYPES[library])) and inert.is_a(value, base):
        return masking.clip(str(value), 2 * LENGTH)
    if (library, inert.class_name(cls)) not in _PLAIN_TEXT:
        return ""
    if issubclass(cls, (datetime.datetime, datetime.time)) and value.tzinfo is not None:
        if inert.class_module(type(value.tzinfo)).partition(".")[0] not in _ZONE_MODULES:
            return ""
    return masking.clip(os.fspath(value) if library == "pathlib" else str(value), 2 * LENGTH)


def _instance(value: Any, room: int, depth: int) -> str:
    cls = type(value)
    name = inert.class_name(cls)
    if issubclass(cls, int):
        return f"{name}({_render(int.__index__(value), room, depth)})"
    if issubclass(cls, float):
        return f"{name}({float.__repr__(value)})"
    if issubclass(cls, BaseException):
        arguments = vars(BaseException)["args"].__get__(value)
        return f"{name}({_join(arguments, len(arguments), room, depth, _render)})"
    # A library's attributes are its own business, and may hold credentials.
    if inert.is_users(cls) or name == "SimpleNamespace":
        fields = inert.fields(value, room // 5 + 2)
        return f"{name}({_join(fields, len(fields), room, depth, _field)})"
    return f"<{name}>"
