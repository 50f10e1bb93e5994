"""Pages of dataframes, series and arrays, as typed JSON, CSV or Arrow."""

import csv
import importlib
import io
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from . import arrays, masking
from .preview import name_text
from .tablecells import Encoder, duration

MAX_PAGE_ROWS = 100_000
MAX_EXPORT_BYTES = 32 << 20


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


_SUMMARY_ROWS = 20
_SUMMARY = Bounds(columns=50, cell_length=500, characters=100_000)
_PAGE = Bounds(columns=1000, cell_length=10_000, characters=4_000_000)


@dataclass
class _Column:
    name: object
    dtype: Any
    values: Iterable[object]


def summary(value: object) -> dict[str, Any] | None:
    """The first rows of a dataframe or series; None for anything else."""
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
        self._library, self._is_frame = array.library, array.is_frame
        self.shape = array.shape
        self.offset = min(offset, self.shape[0])
        self.count = min(limit, MAX_PAGE_ROWS, self.shape[0] - self.offset)
        rows = slice(self.offset, self.offset + self.count)
        if self._library == "pandas":
            self._rows = array.plain.iloc[rows]
        else:
            # A masked array has to stay one, to keep its mask.
            self._rows = (array.plain if array.readable else value)[rows]

    def json(self, bounds: Bounds = _PAGE) -> dict[str, Any]:
        encoder = Encoder(bounds.cell_length)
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
        elif self._library == "pandas" and self._is_frame:
            table["column_levels"] = [encoder.cell(name) for name in self._rows.columns.names]

        rows, index = [], []
        readers = [iter(column.values) for column in levels + columns]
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
        too_large = ValueError(f"the page is over {MAX_EXPORT_BYTES >> 20} MiB: ask for fewer rows")
        if self.count * self._width() > MAX_EXPORT_BYTES // 2:
            raise too_large
        data = self._csv() if form == "csv" else self._arrow()
        if len(data) > MAX_EXPORT_BYTES:
            raise too_large
        return data

    def _width(self) -> int:
        if self._library == "numpy" and self._fields():
            return len(self._fields())
        return self.shape[1] if len(self.shape) == 2 else 1

    def _fields(self) -> tuple[str, ...]:
        return (self._rows.dtype.names or ()) if self._rows.ndim == 1 else ()

    def _columns(self, limit: int) -> list[_Column]:
        rows, positions = self._rows, range(min(limit, self._width()))
        if self._library == "numpy":
            if fields := self._fields():
                stores = {name: rows[name] for name in fields[:limit]}
                return [_Column(name, s.dtype, _unmasked(s)) for name, s in stores.items()]
            grid = rows if rows.ndim == 2 else rows[:, None]
            return [_Column(i, rows.dtype, _unmasked(grid[:, i])) for i in positions]
        if self._library == "polars":
            series = [rows.to_series(i) for i in positions] if self._is_frame else [rows]
            return [_Column(s.name, s.dtype, _polars_values(s)) for s in series]
        series = [rows.iloc[:, i] for i in positions] if self._is_frame else [rows]
        return [_Column(s.name, s.dtype, _pandas_values(s)) for s in series]

    def _index_levels(self) -> list[_Column]:
        if self._library != "pandas":
            return []
        index = self._rows.index
        if type(index).__name__ != "MultiIndex":
            return [_Column(index.name, index.dtype, _pandas_values(index))]
        # Not get_level_values, which turns integers into floats when one is missing.
        return [
            _Column(name, level.dtype, _decoded(codes, level))
            for name, level, codes in zip(index.names, index.levels, index.codes, strict=True)
        ]

    def _has_default_index(self) -> bool:
        index = self._rows.index
        return bool(index.names == [None] and type(index).__name__ == "RangeIndex")

    def _csv(self) -> bytes:
        if self._library == "pandas":
            text = self._rows.to_csv(index=not self._has_default_index(), lineterminator="\n")
        elif self._library == "polars":
            try:
                text = (self._rows if self._is_frame else self._rows.to_frame()).write_csv()
            except Exception as error:
                raise Unsupported(f"this table has no CSV form: {error}") from None
        else:
            columns, file = self._columns(self._width()), io.StringIO()
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(column.name for column in columns)
            for row in zip(*(column.values for column in columns), strict=True):
                writer.writerow("" if cell is None else str(cell) for cell in row)
            text = file.getvalue()
        return bytes(text.encode(errors="backslashreplace"))

    def _arrow(self) -> bytes:
        file = io.BytesIO()
        try:
            if self._library == "polars":
                (self._rows if self._is_frame else self._rows.to_frame()).write_ipc_stream(file)
                return file.getvalue()
            arrow = importlib.import_module("pyarrow")
            table = self._arrow_table(arrow)
            with arrow.ipc.new_stream(file, table.schema) as writer:
                writer.write_table(table)
        except ImportError:
            raise Unsupported("Arrow needs pyarrow, which this image lacks") from None
        except Exception as error:
            raise Unsupported(f"this table has no Arrow form: {error}") from None
        return file.getvalue()

    def _arrow_table(self, arrow: Any) -> Any:
        if self._library == "numpy":
            columns = self._columns(self._width())
            types = [
                None if c.dtype.kind in "OT" else arrow.from_numpy_dtype(c.dtype) for c in columns
            ]
            data = [arrow.array(list(c.values), t) for c, t in zip(columns, types, strict=True)]
            return arrow.table(data, names=[str(column.name) for column in columns])
        frame = self._rows if self._is_frame else self._rows.to_frame()
        keep_index = not self._has_default_index()
        if frame.columns.is_unique:
            return arrow.Table.from_pandas(frame, preserve_index=keep_index)
        # Arrow allows equal names, but its conversion from pandas does not.
        names = [str(name) for name in frame.columns]
        numbered = frame.set_axis([f"__{i}" for i in range(len(names))], axis=1)
        table = arrow.Table.from_pandas(numbered, preserve_index=keep_index)
        names += table.column_names[len(names) :]
        return table.replace_schema_metadata().rename_columns(names)


def _heading(column: _Column, encoder: Encoder) -> dict[str, Any]:
    heading: dict[str, Any] = {
        "name": "" if column.name is None else name_text(column.name),
        "dtype": masking.label(str(column.dtype), 200),
    }
    if type(column.name) is not str:
        heading["label"] = encoder.cell(column.name)
    if zone := getattr(column.dtype, "tz", None) or getattr(column.dtype, "time_zone", None):
        heading["timezone"] = masking.label(str(zone))
    categories = getattr(column.dtype, "categories", None)
    if (
        categories is not None
        and hasattr(categories, "__getitem__")
        and hasattr(categories, "dtype")
    ):
        heading["categories"] = [encoder.cell(category) for category in categories[:100]]
        heading["ordered"] = bool(getattr(column.dtype, "ordered", True))
    return heading


def _unmasked(store: Any) -> Iterator[object]:
    return (None if type(value).__name__ == "MaskedConstant" else value for value in store)


def _decoded(codes: Iterable[int], values: Any) -> Iterator[object]:
    return (None if code < 0 else values[code] for code in codes)


def _pandas_values(series: Any) -> Iterator[object]:
    # In a column of floats NaN is a value; in any other it is pandas' way to say "missing".
    nan_is_missing = series.dtype.kind != "f"
    values = series.array
    if series.dtype.name == "category":
        # Iterating would turn integers into floats when one is missing.
        values = _decoded(values.codes, values.categories)
    for value in values:
        yield None if nan_is_missing and isinstance(value, float) and value != value else value


def _polars_values(series: Any) -> Iterator[object]:
    kind = type(series.dtype).__name__
    if kind == "Datetime" and series.dtype.time_unit == "ns":
        # Python's datetime would drop the nanoseconds.
        offset = "%:z" if series.dtype.time_zone else ""
        series = series.dt.to_string("%Y-%m-%dT%H:%M:%S%.f" + offset)
    elif kind == "Duration" and series.dtype.time_unit == "ns":
        return (None if count is None else duration(count) for count in series.to_physical())
    elif kind == "Float32":
        # By way of the shortest text, so that 0.1 stays 0.1.
        return (None if text is None else float(text) for text in series.cast(str))
    return iter(series)
