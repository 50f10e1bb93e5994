"""Pages of dataframes, series and arrays, as typed JSON, CSV or Arrow."""

import csv
import importlib
import io
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from . import arrays, inert, masking, stores
from .memory import Unreadable
from .tablecells import Encoder

MAX_PAGE_ROWS = 100_000
MAX_EXPORT_BYTES = 32 << 20
_MAX_CATEGORIES = 100
_FIRST_BATCH, _LARGEST_BATCH = 32, 4096


class NotFound(Exception):
    pass


class NotATable(Exception):
    pass


class Unsupported(Exception):
    pass


@dataclass(frozen=True)
class Bounds:
    columns: int
    cell_length: int
    characters: int  # No further row is added past this.
    asking: float = 0  # Seconds in which cells may be asked for their text.


_SUMMARY_ROWS = 20
_SUMMARY = Bounds(columns=50, cell_length=500, characters=100_000, asking=1)
_PAGE = Bounds(columns=1000, cell_length=10_000, characters=4_000_000)


@dataclass
class _Column:
    name: object
    store: Any
    mask: Any = None  # A masked array's.
    codes: Any = None  # For a level of a MultiIndex: each row's place in the store.


def summary(value: object) -> dict[str, Any] | None:
    """The first rows of a displayed dataframe or series; None for anything else."""
    array = arrays.recognise(value)
    if array is None or array.library == "numpy":
        return None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return Page(value, 0, _SUMMARY_ROWS).json(_SUMMARY)


class Page:
    def __init__(self, value: Any, offset: int, limit: int) -> None:
        if offset < 0 or limit < 0:
            raise ValueError("offset and limit must not be negative")
        array = arrays.recognise(value)
        if array is None or len(array.shape) not in (1, 2):
            raise NotATable("only a dataframe, a series or an array of 1 or 2 dimensions has pages")
        self._array, self._library, self._is_frame = array, array.library, array.is_frame
        self.shape = array.shape
        self.offset = min(offset, self.shape[0])
        self.count = min(limit, MAX_PAGE_ROWS, self.shape[0] - self.offset)

    def json(self, bounds: Bounds = _PAGE) -> dict[str, Any]:
        encoder = Encoder(bounds.cell_length, bounds.asking)
        columns, levels = self._columns(bounds.columns), self._index_levels()
        table: dict[str, Any] = {
            "version": 1,
            "library": self._library,
            "kind": "dataframe" if self._is_frame else "series",
            "shape": self.shape,
            "offset": self.offset,
            "columns": [_heading(column, encoder) for column in columns],
            "index_columns": [_heading(level, encoder) for level in levels],
        }
        if self._library == "numpy":
            table["kind"] = "array"
        elif isinstance(self._array, arrays.Pandas) and self._is_frame:
            table["column_levels"] = [encoder.cell(name) for name in self._array.columns.names]

        rows, index = [], []
        characters = masking.window(bounds.cell_length)
        readers = [self._values(column, characters) for column in levels + columns]
        for _ in range(self.count):
            cells = [encoder.cell(next(reader)) for reader in readers]
            index.append(cells[: len(levels)])
            rows.append(cells[len(levels) :])
            if encoder.characters > bounds.characters:
                break
        table["index"], table["rows"] = index if levels else [], rows
        table["truncated"] = {
            "rows": self.offset + len(rows) < self.shape[0],
            "columns": len(columns) < self._width(),
            "cells": encoder.cut,
        }
        return table

    def export(self, form: str) -> bytes:
        if form not in ("csv", "arrow"):
            raise Unsupported(f"unknown format {form!r}: use json, csv or arrow")
        if self.count * self._width() <= MAX_EXPORT_BYTES // 2:
            data = self._csv() if form == "csv" else self._arrow()
            if len(data) <= MAX_EXPORT_BYTES:
                return data
        raise ValueError(f"the page is over {MAX_EXPORT_BYTES >> 20} MiB: ask for fewer rows")

    def _width(self) -> int:
        if self._library == "numpy" and self._fields():
            return len(self._fields())
        return self.shape[1] if len(self.shape) == 2 else 1

    def _fields(self) -> tuple[str, ...]:
        return (self._array.store.dtype.names or ()) if len(self.shape) == 1 else ()

    def _columns(self, limit: int) -> list[_Column]:
        array = self._array
        if not isinstance(array, arrays.Numpy):
            return [_Column(n, array.column(i)) for i, n in enumerate(array.column_names(limit))]
        keys: dict[object, Any] = {name: name for name in self._fields()[:limit]}
        if not keys and len(self.shape) == 1:
            keys = {0: ...}
        elif not keys:
            keys = {i: (..., i) for i in range(min(limit, self._width()))}
        return [
            _Column(name, array.store[key], None if array.mask is None else array.mask[key])
            for name, key in keys.items()
        ]

    def _index_levels(self) -> list[_Column]:
        if not isinstance(self._array, arrays.Pandas):
            return []
        index = self._array.index
        if type(index).__name__ != "MultiIndex":
            return [_Column(index.name, index)]
        levels = zip(index.names, index._levels, index._codes, strict=True)
        return [_Column(name, level, codes=codes) for name, level, codes in levels]

    def _values(self, column: _Column, characters: int) -> Iterator[object]:
        """The page's rows, in growing batches: it may be full long before the last."""
        # In a column of floats NaN is a value; in any other it is pandas' way to say "missing".
        nan_is_missing = self._library == "pandas" and column.store.dtype.kind != "f"
        start, end, batch = self.offset, self.offset + self.count, _FIRST_BATCH
        while start < end:
            stop = min(start + batch, end)
            values = _batch(column, start, stop, characters)
            if len(values) != stop - start:
                raise Unreadable("it changed meanwhile")
            for value in values:
                is_nan = nan_is_missing and inert.is_a(value, float) and float.__ne__(value, value)
                yield None if is_nan else value
            start, batch = stop, min(2 * batch, _LARGEST_BATCH)

    def _frame(self) -> Any:
        """A copy of the page's rows, as a frame of their own library."""
        array, columns = self._array, self._columns(self._width())
        start, stop = self.offset, self.offset + self.count
        copies = [stores.copy(column.store, start, stop) for column in columns]
        if any(len(copy) != self.count for copy in copies):
            raise Unreadable("it changed meanwhile")
        library = importlib.import_module(self._library)
        if self._library == "polars":
            return library.DataFrame(copies)
        if not isinstance(array, arrays.Pandas):
            return library.table(copies, names=[column.name or "" for column in columns])
        series = [library.Series(copy, dtype=copy.dtype, name=array.name) for copy in copies]
        if self._is_frame:
            frame = library.DataFrame(dict(enumerate(series)), library.RangeIndex(self.count))
            frame.columns = stores.copy(array.columns, 0, len(series))
        else:
            frame = series[0].to_frame()
        frame.index = stores.copy(array.index, start, stop)
        return frame

    def _csv(self) -> bytes:
        if self._library == "pandas":
            frame = self._frame()
            text = frame.to_csv(index=not _has_default_index(frame), lineterminator="\n")
        elif self._library == "polars":
            frame = self._frame()
            try:
                text = frame.write_csv()
            except Exception as error:
                raise Unsupported(f"this table has no CSV form: {error}") from None
        else:
            columns, file = self._columns(self._width()), io.StringIO()
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(column.name for column in columns)
            for row in zip(*map(self._whole_values, columns), strict=True):
                writer.writerow("" if cell is None else str(cell) for cell in row)
            text = file.getvalue()
        return bytes(text.encode(errors="backslashreplace"))

    def _whole_values(self, column: _Column) -> list[object]:
        rows = stores.copy(column.store, self.offset, self.offset + self.count)
        if self._library == "pyarrow":
            return list(rows.to_pylist())
        return _unmasked(list(rows), column, self.offset)

    def _arrow(self) -> bytes:
        file = io.BytesIO()
        try:
            if self._library == "polars":
                self._frame().write_ipc_stream(file)
                return file.getvalue()
            arrow = importlib.import_module("pyarrow")
            table = self._arrow_table(arrow)
            with arrow.ipc.new_stream(file, table.schema) as writer:
                writer.write_table(table)
        except ImportError:
            raise Unsupported("Arrow needs pyarrow, which this image lacks") from None
        except Unreadable:
            raise
        except Exception as error:
            raise Unsupported(f"this table has no Arrow form: {error}") from None
        return file.getvalue()

    def _arrow_table(self, arrow: Any) -> Any:
        if self._library == "numpy":
            columns = self._columns(self._width())
            dtypes = [column.store.dtype for column in columns]
            types = [None if d.kind in "OT" else arrow.from_numpy_dtype(d) for d in dtypes]
            data = list(map(arrow.array, map(self._whole_values, columns), types))
            return arrow.table(data, names=[str(column.name) for column in columns])
        frame = self._frame()
        if self._library == "pyarrow":
            return frame
        keep_index = not _has_default_index(frame)
        if frame.columns.is_unique:
            return arrow.Table.from_pandas(frame, preserve_index=keep_index)
        # Arrow allows equal names, but its conversion from pandas does not.
        names = [str(name) for name in frame.columns]
        numbered = frame.set_axis([f"__{i}" for i in range(len(names))], axis=1)
        table = arrow.Table.from_pandas(numbered, preserve_index=keep_index)
        names += table.column_names[len(names) :]
        return table.replace_schema_metadata().rename_columns(names)


def _has_default_index(frame: Any) -> bool:
    return bool(frame.index.names == [None] and type(frame.index).__name__ == "RangeIndex")


def _heading(column: _Column, encoder: Encoder) -> dict[str, Any]:
    dtype = stores.dtype(column.store)
    heading: dict[str, Any] = {
        "name": "" if column.name is None else encoder.name(column.name),
        "dtype": masking.label(str(dtype), 200),
    }
    if type(column.name) is not str:
        heading["label"] = encoder.cell(column.name)
    if zone := getattr(dtype, "tz", None) or getattr(dtype, "time_zone", None):
        heading["timezone"] = masking.label(str(zone))
    categories = getattr(dtype, "categories", None)
    if hasattr(categories, "__getitem__") and hasattr(categories, "dtype"):
        first = _batch(_Column(None, categories), 0, _MAX_CATEGORIES, masking.window(10_000))
        heading["categories"] = [encoder.cell(category) for category in first]
        heading["ordered"] = bool(getattr(dtype, "ordered", True))
    return heading


def _batch(column: _Column, start: int, stop: int, characters: int) -> list[Any]:
    store = column.store
    if column.codes is not None:
        return stores.decoded(
            stores.elements(column.codes, start, stop, 0), store, characters, None
        )
    if not stores.is_known(store):  # Somebody's extension array, whose rows were asked for.
        return list(store[start:stop])
    return _unmasked(stores.elements(store, start, stop, characters), column, start)


def _unmasked(values: list[Any], column: _Column, start: int) -> list[Any]:
    if column.mask is None:
        return values
    mask = stores.elements(column.mask, start, start + len(values), 0)
    return [None if masked is True else v for v, masked in zip(values, mask, strict=True)]
