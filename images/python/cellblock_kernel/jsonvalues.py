"""Gives a dict, list or tuple as JSON: whole or not at all, and by no code of the user's."""

import datetime
import json
import math
from collections import Counter, OrderedDict, defaultdict
from typing import Any

from . import inert, masking, ndarrays

MAX_VALUES = 50_000
MAX_BYTES = 1 << 20
_MAX_DEPTH = 64
# Other subclasses may show something else than they store.
_CONTAINERS = (dict, list, tuple, OrderedDict, defaultdict, Counter)
_ZONES = ("datetime", "zoneinfo", "pytz", "dateutil")


class _Unfit(Exception):
    pass


def convert(value: object) -> Any:
    """The value as JSON's own types, or None."""
    if _container(value) is None:
        return None
    try:
        converted = _Converter().convert(value, 0)
    except _Unfit:
        return None
    return converted if len(json.dumps(converted, separators=(",", ":"))) <= MAX_BYTES else None


def _container(value: object) -> Any:
    cls = type(value)
    is_named_tuple = inert.is_a(value, tuple) and "_fields" in inert.class_dict(cls)
    is_known = is_named_tuple or any(cls is known for known in _CONTAINERS)
    return inert.container_base(value) if is_known else None


class _Converter:
    def __init__(self) -> None:
        self._values, self._bytes = MAX_VALUES, MAX_BYTES

    def convert(self, value: Any, depth: int) -> Any:
        cls = type(value)
        if cls is str:
            self._take(0, len(value))
            return masking.label(value, len(value))
        if cls is float:
            return value if math.isfinite(value) else None
        if value is None or cls is bool or (cls is int and -(1 << 63) <= value < 1 << 64):
            return value
        if depth > _MAX_DEPTH:
            raise _Unfit
        if base := _container(value):
            return self._contents(value, base, depth + 1)
        return self.convert(self._simpler(value), depth + 1)

    def _take(self, values: int, size: int) -> None:
        self._values -= values
        self._bytes -= size
        if self._values < 0 or self._bytes < 0:
            raise _Unfit

    def _contents(self, value: Any, base: Any, depth: int) -> Any:
        count = base.__len__(value)
        self._take(count, 0)
        items = inert.first_items(value, base, count)
        if base is not dict:
            return [self.convert(item, depth) for item in items]
        members = {self._key(key): self.convert(item, depth) for key, item in items}
        if len(members) < len(items):  # As with the keys 1 and "1".
            raise _Unfit
        return members

    def _key(self, key: object) -> str:
        plain = self.convert(key, _MAX_DEPTH - 2)
        if isinstance(plain, list | dict) or (plain is None and key is not None):
            raise _Unfit
        return plain if isinstance(plain, str) else json.dumps(plain)

    def _simpler(self, value: Any) -> Any:
        cls, library = type(value), inert.library(value)
        if library == "numpy":
            return self._from_numpy(value)
        if value is inert.loaded("pandas", "NaT") or value is inert.loaded("pandas", "NA"):
            return None
        if cls is datetime.date or cls is inert.loaded("uuid", "UUID"):
            return str(value)
        timestamp = inert.loaded("pandas", "Timestamp")
        if cls is datetime.datetime or cls is datetime.time or cls is timestamp:
            if value.tzinfo is None or inert.library(value.tzinfo) in _ZONES:
                return value.isoformat()
        raise _Unfit

    def _from_numpy(self, value: Any) -> Any:
        if type(value) is inert.loaded("numpy", "ndarray"):
            rows = math.prod(length or 1 for length in value.shape)
            if rows > self._values or value.nbytes > 4 * MAX_BYTES:
                raise _Unfit
            value = ndarrays.copy(value)
        elif not inert.is_a(value, inert.loaded("numpy", "generic")):
            raise _Unfit
        kind = value.dtype.kind
        if kind == "M":
            texts = inert.loaded("numpy", "datetime_as_string")(value)
            return inert.loaded("numpy", "where")(value == value, texts, None).tolist()
        if kind == "f" and value.dtype.itemsize < 8:  # With the digits that it shows.
            return value.astype(str).astype(float).tolist()
        if kind not in "biufUO" or (kind == "f" and value.dtype.itemsize > 8):
            raise _Unfit
        return value.tolist()
