"""Decodes the rows of a pyarrow array or a polars series from copies of its buffers.

Neither library tells whether a buffer is its own, or a file's or a numpy array's that has gone,
and both trust the offsets in it. So they are never asked for an element.
"""

import contextlib
import datetime
import decimal
import struct
from itertools import pairwise
from typing import Any

from . import arrowlayout, memory, times
from .arrowlayout import Layout
from .memory import Unreadable

# More than a preview or a table's cell shows of a list, so that both can tell that it goes on.
_CUT_ITEMS = 101
_ONE_READ = 1 << 16
_READ_COST = 256
_NUMBERS = dict(zip("cCsSiIlLefg", "bBhHiIqQefd", strict=True))
_NANOSECONDS = {"s": 10**9, "m": 10**6, "u": 1000, "n": 1, "D": 86400 * 10**9}
_EPOCH = datetime.datetime(1970, 1, 1)


def shown(store: Any, start: int, stop: int, characters: int, limit: int) -> list[Any]:
    """The rows as Python's values, with long lists cut, and texts some way past `characters`."""
    return _rows(store, start, stop, 4 * characters + 4, limit)


def exact(store: Any, start: int, stop: int) -> list[Any]:
    """The rows whole, with times as the integers that are stored."""
    return _rows(store, start, stop, None, memory.MAX_BYTES)


def size(series: Any) -> int:
    """About the bytes in a polars series. polars would read its strings to measure them."""
    with memory.Reader() as reader:
        chunks = arrowlayout.chunks(series, 0, len(series))
        return sum(_size(layout, reader) for layout, _, _ in chunks)


def _size(layout: Layout, reader: memory.Reader) -> int:
    if layout.format in ("vu", "vz"):
        sizes = reader.read(layout.buffers[-1], 8 * (len(layout.buffers) - 3))
        return 16 * layout.length + sum(memoryview(sizes).cast("q"))
    width = struct.calcsize(_NUMBERS.get(layout.format, "q")) if len(layout.buffers) > 1 else 0
    return width * layout.length + sum(_size(child, reader) for child in layout.children)


def _rows(store: Any, start: int, stop: int, cut: int | None, limit: int) -> list[Any]:
    rows = []
    with memory.Reader(limit) as reader:
        decoder = _Decoder(reader, cut)
        for layout, first, last in arrowlayout.chunks(store, start, stop):
            rows += decoder.rows(layout, first, last)
    return rows


class _Decoder:
    def __init__(self, reader: memory.Reader, cut: int | None) -> None:
        self._reader = reader
        self._cut = cut

    def rows(self, layout: Layout, start: int, stop: int) -> list[Any]:
        if not 0 <= start <= stop <= layout.length:
            raise Unreadable
        first, count = layout.offset + start, stop - start
        self._reader.spend(_READ_COST + count)
        if layout.format == "n" or not count:
            return [None] * count
        present = self._bits(layout.buffers[0], first, count) if layout.buffers[0] else None
        values = self._values(layout, first, count, present)
        if present:
            values = [v if is_there else None for v, is_there in zip(values, present, strict=True)]
        return self._looked_up(layout.dictionary, values) if layout.dictionary else values

    def _values(self, layout: Layout, first: int, count: int, present: Any) -> list[Any]:
        form, _, detail = layout.format.partition(":")
        if form.startswith("+"):
            return self._nested(layout, first, count)
        address = layout.buffers[1]
        if form in _NUMBERS:
            numbers = self._numbers(address, _NUMBERS[form], first, count)
            return list(map(_shortest, numbers)) if form == "f" and self._cut else numbers
        if form == "b":
            return self._bits(address, first, count)
        if form in ("u", "U", "z", "Z", "vu", "vz", "w"):
            texts = self._texts(layout, first, count, present)
            return [t.decode(errors="replace") for t in texts] if form[-1] in "uU" else texts
        if form[:2] in ("td", "tt", "ts", "tD"):
            code = "i" if form in ("tdD", "tts", "ttm") else "q"
            numbers = self._numbers(address, code, first, count)
            return [_time(number, form, detail) for number in numbers] if self._cut else numbers
        if form == "d":
            _, scale, bits = [*map(int, detail.split(",")), 128][:3]
            numbers = self._wide_numbers(address, bits // 8, True, first, count)
            return [decimal.Decimal(f"{number}E{-scale}") for number in numbers]
        if form in ("_pli128", "_plu128"):
            return self._wide_numbers(address, 16, form == "_pli128", first, count)
        raise _unknown(layout)

    def _numbers(self, address: int, code: str, first: int, count: int) -> list[Any]:
        width = struct.calcsize(code)
        data = self._reader.read(address + first * width, count * width)
        return list(struct.unpack(f"{count}{code}", data))

    def _wide_numbers(
        self, address: int, width: int, signed: bool, first: int, count: int
    ) -> list[int]:
        data = self._reader.read(address + first * width, count * width)
        parts = struct.iter_unpack(f"{width}s", data)
        return [int.from_bytes(part, "little", signed=signed) for (part,) in parts]

    def _bits(self, address: int, first: int, count: int) -> list[bool]:
        skip = first % 8
        data = self._reader.read(address + first // 8, (skip + count + 7) // 8)
        return [data[i >> 3] >> (i & 7) & 1 == 1 for i in range(skip, skip + count)]

    def _bounds(self, layout: Layout, first: int, count: int) -> list[int]:
        """Where each text or list starts, and where the last one ends."""
        form, _, width = layout.format.partition(":")
        if width:
            return [i * int(width) for i in range(first, first + count + 1)]
        return self._numbers(layout.buffers[1], "q" if form.isupper() else "i", first, count + 1)

    def _text(self, address: int, size: int) -> bytes:
        return self._reader.read(address, min(size, self._cut or size))

    def _texts(self, layout: Layout, first: int, count: int, present: Any) -> list[bytes]:
        if layout.format.startswith("v"):
            return self._viewed_texts(layout, first, count, present)
        bounds = self._bounds(layout, first, count)
        address, low = layout.buffers[-1], bounds[0]
        if self._cut and bounds[-1] - low > _ONE_READ:
            return [self._text(address + a, b - a) for a, b in pairwise(bounds)]
        data = self._reader.read(address + low, bounds[-1] - low)
        if bounds != sorted(bounds):
            raise Unreadable
        return [data[a - low : b - low] for a, b in pairwise(bounds)]

    def _viewed_texts(self, layout: Layout, first: int, count: int, present: Any) -> list[bytes]:
        views = self._reader.read(layout.buffers[1] + 16 * first, 16 * count)
        texts = []
        for i, (size, buffer, offset) in enumerate(struct.iter_unpack("I4xII", views)):
            if size <= 12 or (present and not present[i]):
                texts.append(views[16 * i + 4 : 16 * i + 4 + min(size, 12)])
            elif buffer + 2 < len(layout.buffers):
                texts.append(self._text(layout.buffers[buffer + 2] + offset, size))
            else:
                raise Unreadable
        return texts

    def _nested(self, layout: Layout, first: int, count: int) -> list[Any]:
        if layout.format == "+s":
            fields = {c.name: self.rows(c, first, first + count) for c in layout.children}
            return [{name: values[i] for name, values in fields.items()} for i in range(count)]
        if layout.format[:2] not in ("+l", "+L", "+m", "+w"):
            raise _unknown(layout)
        bounds, child = self._bounds(layout, first, count), layout.children[0]
        if bounds != sorted(bounds):
            raise Unreadable
        low = bounds[0]
        if self._cut and bounds[-1] - low > count * _CUT_ITEMS:
            lists = [self.rows(child, a, min(b, a + _CUT_ITEMS)) for a, b in pairwise(bounds)]
        else:
            items = self.rows(child, low, bounds[-1])
            lists = [items[a - low : b - low] for a, b in pairwise(bounds)]
        if layout.format == "+m":
            return [[tuple(entry.values()) for entry in entries] for entries in lists]
        return lists

    def _looked_up(self, dictionary: Layout, codes: list[Any]) -> list[Any]:
        used = set(codes) - {None}
        if used and max(used) - min(used) < 8 * len(used):
            found = dict(enumerate(self.rows(dictionary, min(used), max(used) + 1), min(used)))
        else:
            found = {code: self.rows(dictionary, code, code + 1)[0] for code in used}
        return [found.get(code) for code in codes]


def _unknown(layout: Layout) -> Unreadable:
    return Unreadable(f"Arrow's format {layout.format!r} is not supported")


def _shortest(number: float) -> float:
    """The shortest decimal that stands for this float32, so that 0.1 stays 0.1."""
    stored = struct.pack("f", number)
    for digits in range(6, 10):
        short = float(f"{number:.{digits}g}")
        with contextlib.suppress(OverflowError):
            if struct.pack("f", short) == stored:
                return short
    return number


def _time(number: int, form: str, zone: str) -> object:
    nanoseconds = number * _NANOSECONDS[form[2]]
    microseconds, rest = divmod(nanoseconds, 1000)
    try:
        span = datetime.timedelta(microseconds=microseconds)
        if form[1] == "D":
            return times.Precise(times.duration(nanoseconds)) if rest else span
        moment = _EPOCH + span
        if zone:
            moment = moment.replace(tzinfo=datetime.timezone.utc).astimezone(_zone(zone))
    except (OverflowError, ValueError, KeyError):
        return number  # Python has no such year or zone.
    if form[1] == "d":
        return moment.date()
    value = moment.time() if form[1] == "t" else moment
    return times.with_nanoseconds(value, rest) if rest else value


def _zone(name: str) -> datetime.tzinfo:
    if name == "UTC":
        return datetime.timezone.utc
    if name[0] in "+-":
        offset = datetime.timedelta(hours=int(name[1:3]), minutes=int(name[3:].lstrip(":") or 0))
        return datetime.timezone(-offset if name[0] == "-" else offset)
    import zoneinfo  # Not before it is needed: it reads its variables once.

    return zoneinfo.ZoneInfo(name)
