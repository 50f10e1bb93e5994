"""Turns a table's cells into JSON that any reader, JavaScript too, takes without loss."""

import base64
import contextlib
import datetime
import decimal
import enum
import math
from time import perf_counter
from typing import Any

from . import arrays, inert, masking, stores, times
from .memory import Unreadable
from .preview import name_text, preview

_MAX_SAFE_INTEGER = 2**53 - 1
_MAX_INT_BITS = 2000
_MAX_ITEMS = 100
_MAX_DEPTH = 4
_MAX_NAME = 100


class Encoder:
    """Encodes cells, and keeps count of their size and of whether any was cut.

    For `asking` seconds in all, a value that JSON has no form for is asked for its text.
    """

    def __init__(self, cell_length: int, asking: float) -> None:
        self._asking = asking
        self.characters = 0
        self.cut = False
        self._cell_length = cell_length
        self._cell_end = 0

    def cell(self, value: object) -> Any:
        self._cell_end = self.characters + self._cell_length
        return self._encode(value, 0)

    def name(self, value: object) -> str:
        text = None if inert.container_base(value) else self._ask(value)
        return name_text(value) if text is None else masking.label(text, _MAX_NAME)

    def _ask(self, value: object) -> str | None:
        """The text that pandas would show. An object's address would say less than its preview."""
        if self._asking <= 0 or arrays.recognise(value):
            return None
        classes = map(inert.class_dict, inert.ancestors(type(value))[:-1])
        if not any("__str__" in members or "__repr__" in members for members in classes):
            return None
        start = perf_counter()
        try:
            return str.__str__(str(value))
        except (Exception, SystemExit):
            return None
        finally:
            self._asking -= perf_counter() - start

    def _room(self) -> int:
        return max(self._cell_end - self.characters, 0)

    def _text(self, text: str) -> str:
        room = self._room()
        self.cut |= len(text) > room
        text = masking.label(text, room)
        self.characters += len(text)
        return text

    def _encode(self, value: Any, depth: int) -> Any:
        encoded = self._value(value, depth)
        self.characters += 8  # About a number, or the punctuation around anything else.
        return encoded

    def _value(self, value: Any, depth: int) -> Any:
        cls = type(value)
        if value is None or cls is bool:
            return value
        if cls is int:
            if value.bit_length() > _MAX_INT_BITS:
                self.cut = True
                return self._text(preview(value))
            return value if abs(value) <= _MAX_SAFE_INTEGER else self._text(str(value))
        if cls is float:
            if math.isfinite(value):
                return value
            return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
        if cls is times.Precise:
            return self._text(value.text)
        if cls is not str and inert.is_a(value, enum.Enum) and (text := self._ask(value)):
            return self._text(text)
        if issubclass(cls, str):
            return self._text(str.__getitem__(value, slice(masking.window(self._room()))))
        if issubclass(cls, bytes) or cls is bytearray:
            return self._bytes(value)
        if cls is decimal.Decimal:
            plain = value.is_finite() and abs(value.as_tuple().exponent) <= 100
            return self._text(format(value, "f") if plain else str(value))
        library = inert.library(value)
        if library == "pandas" and inert.class_name(cls) in ("NAType", "NaTType"):
            return None
        if library in ("datetime", "pandas"):
            if issubclass(cls, datetime.timedelta):
                return self._text(times.duration(_nanoseconds(value)))
            if issubclass(cls, (datetime.date, datetime.time)):
                return self._text(value.isoformat())
        if library == "numpy" and inert.is_a(value, inert.loaded("numpy", "generic")):
            return self._numpy(value, depth)
        if depth < _MAX_DEPTH:
            if base := inert.container_base(value):
                items = inert.first_items(value, base, _MAX_ITEMS)
                return self._nested(items, base.__len__(value), base is dict, depth)
            array = arrays.recognise(value)
            if array and not array.is_masked and not array.is_frame and array.shape:
                with contextlib.suppress(Unreadable):
                    return self._nested(self._items(array), array.shape[0], False, depth)
        text = None if inert.container_base(value) else self._ask(value)
        return self._text(preview(value, max(self._room(), 1)) if text is None else text)

    def _items(self, array: arrays.Array) -> list[Any]:
        if len(array.shape) > 1:
            return list(array.store[:_MAX_ITEMS])  # Views, of which only those that fit are read.
        return stores.elements(array.column(0), 0, _MAX_ITEMS, masking.window(self._room()))

    def _bytes(self, value: Any) -> str:
        room = self._room() * 3 // 4
        # Not through a memoryview, during which a bytearray cannot be resized.
        kind: Any = bytearray if type(value) is bytearray else bytes
        start = kind.__getitem__(value, slice(masking.window(room)))
        self.cut |= len(start) > room
        masked = masking.clip(start.decode("latin-1"), room).removesuffix(masking.ELLIPSIS)
        text = base64.b64encode(masked.encode("latin-1")).decode()
        self.characters += len(text)
        return text

    def _numpy(self, value: Any, depth: int) -> Any:
        kind = value.dtype.kind
        if kind in "mM" and str(value) == "NaT":
            return None
        if kind == "f":
            # By way of its own shortest text, so that a float32 0.1 stays 0.1.
            return self._value(float(value if value.itemsize == 8 else str(value)), depth)
        if kind in "mMc":
            return self._text(str(value))
        if kind == "V" and value.base is not None:  # A record that lies in some array.
            return self._text(preview(value))
        return self._value(value.item(), depth)

    def _nested(self, items: list[Any], total: int, is_dict: bool, depth: int) -> Any:
        kept: list[Any] = []
        for item in items:
            if not self._room():
                break
            if is_dict:
                key = item[0] if type(item[0]) is str else self.name(item[0])
                kept.append((self._text(key), self._encode(item[1], depth + 1)))
            else:
                kept.append(self._encode(item, depth + 1))
        self.cut |= len(kept) < total
        return dict(kept) if is_dict else kept


def _nanoseconds(value: Any) -> int:
    seconds = value.days * 86400 + value.seconds
    return int(seconds * 10**9 + value.microseconds * 1000 + getattr(value, "nanoseconds", 0))
