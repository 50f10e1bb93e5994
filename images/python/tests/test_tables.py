import base64
import datetime
import enum
import io
import ipaddress
import json
import random
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from cellblock_kernel import masking, stores, tables

NAN, INF = float("nan"), float("inf")
INSTANT = "2024-07-01T12:00:00.000000001+02:00"


def encoded(value, offset=0, limit=100):
    table = tables.Page(value, offset, limit).json()
    return json.loads(json.dumps(table, allow_nan=False, ensure_ascii=False).encode())


def from_arrow(value, offset=0, limit=100):
    return pa.ipc.open_stream(tables.Page(value, offset, limit).export("arrow")).read_all()


@pytest.mark.parametrize(
    ("series", "cells"),
    [
        (pd.Series([0.5, NAN, INF, -INF]), [0.5, "NaN", "Infinity", "-Infinity"]),
        (pl.Series([NAN, None, -INF]), ["NaN", None, "-Infinity"]),
        (pd.Series([0.1], dtype="float32"), [0.1]),
        (pl.Series([0.1, None, NAN], dtype=pl.Float32), [0.1, None, "NaN"]),
        (pd.Series([2**53 - 1, 2**53, -(2**63)]), [2**53 - 1, str(2**53), str(-(2**63))]),
        (pl.Series([2**64 - 1, None], dtype=pl.UInt64), [str(2**64 - 1), None]),
        (pd.Series([2**53 + 1, None], dtype="Int64"), [str(2**53 + 1), None]),
        (pd.Series([2**53 + 1, None], dtype="int64[pyarrow]"), [str(2**53 + 1), None]),
        (pd.Series([2**53 + 1, None], dtype="Int64").astype("category"), [str(2**53 + 1), None]),
        (pd.Series([True, None], dtype="boolean"), [True, None]),
        (pd.Series(["NaN", None]), ["NaN", None]),
        (pd.Series(["a", NAN, None, "\ud800"], dtype=object), ["a", None, None, "\\ud800"]),
        (pd.Series([pd.Timestamp(INSTANT), pd.NaT]), [INSTANT, None]),
        (
            pl.Series([pd.Timestamp(INSTANT).value, None]).cast(pl.Datetime("ns", "Europe/Paris")),
            [INSTANT, None],
        ),
        (
            pd.Series(pd.to_timedelta(["-1500ms", "1ns", "10s"])),
            ["-PT1.5S", "PT0.000000001S", "PT10S"],
        ),
        (pl.Series([-1500000001, None]).cast(pl.Duration("ns")), ["-PT1.500000001S", None]),
        (pl.Series([datetime.timedelta(0)]), ["PT0S"]),
        (pl.Series([datetime.date(2024, 1, 2)]), ["2024-01-02"]),
        (pd.Series([Decimal("1.10"), Decimal("1E-20")]), ["1.10", "0." + "0" * 19 + "1"]),
        (pl.Series([Decimal("1.10")]), ["1.10"]),
        (pd.Series([b"\xff\x00"]), ["/wA="]),
        (pl.Series([b"\xff\x00"]), ["/wA="]),
        (pd.Series(pd.period_range("2024-01", periods=1, freq="M")), ["2024-01"]),
        (pd.Series(pd.cut([1, NAN], [0, 2])), ["(0, 2]", None]),
        (pd.Series([1j]), ["1j"]),
        (pd.Series([[1, {"a": INF}]]), [[1, {"a": "Infinity"}]]),
        (pl.Series([[2**60], None]), [[str(2**60)], None]),
        (pl.Series([{"a": 1}]), [{"a": 1}]),
        (pl.Series(["b", None], dtype=pl.Categorical), ["b", None]),
        (pa.array([0.1, None, NAN], pa.float32()), [0.1, None, "NaN"]),
        (pa.array([pd.Timestamp(INSTANT).value], pa.timestamp("ns", "+02:00")), [INSTANT]),
        (pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())), [[["k", 1]]]),
        (pd.Series([0, 5, 0], dtype="Sparse[int]"), [0, 5, 0]),
        (np.array(["2024-01-02", "NaT"], dtype="M8[D]"), ["2024-01-02", None]),
        (np.ma.array([1, 2], mask=[False, True]), [1, None]),
    ],
)
def test_cells(series, cells):
    # As text, where 1, 1.0 and true differ.
    assert json.dumps(encoded(series)["rows"]) == json.dumps([[cell] for cell in cells])


def test_headings():
    frame = pd.DataFrame(
        {
            "when": pd.to_datetime(["2024-01-01"]).as_unit("ns").tz_localize("Asia/Tokyo"),
            "size": pd.Categorical(["s"], ["s", "l"], ordered=True),
        }
    )
    assert encoded(frame)["columns"] == [
        {"name": "when", "dtype": "datetime64[ns, Asia/Tokyo]", "timezone": "Asia/Tokyo"},
        {"name": "size", "dtype": "category", "categories": ["s", "l"], "ordered": True},
    ]
    frame = pl.DataFrame({"size": pl.Series(["s"], dtype=pl.Enum(["s", "l"]))})
    assert encoded(frame)["columns"][0]["categories"] == ["s", "l"]


def test_multiindex_on_both_axes_with_equal_names():
    frame = pd.DataFrame(
        [[1, 2], [3, 4]],
        index=pd.MultiIndex.from_tuples([("a", 2**60 + 1), ("b", None)], names=[1, 1]),
        columns=pd.MultiIndex.from_tuples([("x", 1), ("x", 1)], names=["top", None]),
    )
    table = encoded(frame)
    assert table["rows"] == [[1, 2], [3, 4]]
    assert table["index"] == [["a", str(2**60 + 1)], ["b", None]]
    assert [column["label"] for column in table["columns"]] == [["x", 1], ["x", 1]]
    assert [level["name"] for level in table["index_columns"]] == ["1", "1"]
    assert table["column_levels"] == ["top", None]


def test_a_summary_is_bounded_and_tells_the_true_shape():
    table = tables.summary(pd.DataFrame(np.zeros((1000, 300))))
    assert (table["shape"], len(table["rows"]), len(table["rows"][0])) == ([1000, 300], 20, 50)
    assert table["truncated"] == {"rows": True, "columns": True, "cells": False}

    loop = []
    loop += [loop] * 1000
    for cell in ("x" * 10**5, b"x" * 10**5, loop, 10**10000):
        table = tables.summary(pd.DataFrame([[cell] * 50] * 20, dtype=object))
        assert len(json.dumps(table)) < 250_000
        assert table["truncated"]["cells"]


def test_passwords_are_masked_before_cells_are_cut(monkeypatch):
    monkeypatch.setattr(masking, "_patterns", {})
    masking.hide("hunter2-hunter2")
    frame = pd.DataFrame([["." * 495 + "hunter2-hunter2", b"hunter2-hunter2"]])
    text, data = tables.summary(frame)["rows"][0]
    assert (text, base64.b64decode(data)) == ("." * 495 + "********", b"********")


class Money:
    def __init__(self, text):
        self.text = text

    def __str__(self):
        return self.text


class Colour(str, enum.Enum):
    RED = "r"


def test_a_displayed_table_shows_its_cells_own_text(monkeypatch):
    frame = pd.DataFrame({"a": [1.5], "b": pd.Series(["x"], dtype=object), "c": pd.array([1])})
    assert tables.summary(frame.dtypes)["rows"] == [["float64"], ["object"], ["Int64"]]

    monkeypatch.setattr(masking, "_patterns", {})
    masking.hide("hunter2")
    cells = {
        "$5": Money("$5"),
        "10.0.0.1": ipaddress.ip_address("10.0.0.1"),
        "Colour.RED": Colour.RED,
        "<class 'int'>": int,
        "x" * 500 + "…": Money("x" * 10**6),
        "is ********": Money("is hunter2"),
        "<Money>": Money(None),
        "<object>": object(),
    }
    table = tables.summary(pd.Series(list(cells.values()), name=Money("price")))
    assert table["rows"] == [[text] for text in cells]
    assert table["columns"][0]["name"] == "price"
    # A variable's page was not displayed.
    assert encoded(pd.Series([Money("$5")]))["rows"] == [["<Money>"]]


def arrow_column(rng, length, depth=0):
    """A random column that is a slice of a longer one, and has nulls."""
    size = length + 11
    words = [rng.choice("aé") * rng.choice([0, 3, 40]) for _ in range(size)]
    numbers = pa.array([rng.randint(0, 80) for _ in range(size)])
    mask = pa.array([rng.random() < 0.2 for _ in range(size)])
    kind = rng.randrange(9 if depth < 2 else 6)
    if kind == 0:
        kinds = ["int8", "uint32", "float32", "float64", "bool", pa.decimal128(25, 2)]
        column = numbers.cast(rng.choice(kinds))
    elif kind == 1:
        kinds = [pa.timestamp("ms", "Asia/Tokyo"), pa.timestamp("us"), pa.duration("ms")]
        column = numbers.cast(rng.choice([*kinds, pa.time64("us")]))
    elif kind == 2:
        column = numbers.cast("int32").cast(pa.date32())
    elif kind < 6:
        kinds = [pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.binary_view()]
        column = pa.array(words, rng.choice(kinds))
    elif kind == 6:
        offsets = sorted(rng.randint(0, 30) for _ in range(size + 1))
        column = pa.ListArray.from_arrays(offsets, arrow_column(rng, 30, depth + 1), mask=mask)
    elif kind == 7:
        column = pa.FixedSizeListArray.from_arrays(arrow_column(rng, 2 * size, depth + 1), 2)
    else:
        fields = [arrow_column(rng, size, depth + 1) for _ in "xy"]
        column = pa.StructArray.from_arrays(fields, ["x", "y"], mask=mask)
    if kind < 6:
        values = [None if m.as_py() else v for v, m in zip(column.to_pylist(), mask, strict=True)]
        column = pa.array(values, column.type)
    if kind == 5:
        column = pa.array(words, mask=mask).dictionary_encode()
    return column.slice(rng.randint(0, 11), length)


@pytest.mark.parametrize("seed", range(3))
def test_arrow_rows_are_what_their_library_reads(seed):
    rng = random.Random(seed)
    for _ in range(80):
        column = arrow_column(rng, 20)
        start, stop = sorted(rng.sample(range(21), 2))
        chunked, series = pa.chunked_array([column[:7], column[7:]]), pl.Series(column)
        for store in (column, chunked):
            assert stores.elements(store, start, stop, 100) == column[start:stop].to_pylist()
            assert stores.copy(store, start, stop).to_pylist() == column[start:stop].to_pylist()
        assert stores.elements(series, start, stop, 100) == series[start:stop].to_list()
        copy = stores.copy(series, start, stop)
        assert (copy.dtype, copy.to_list()) == (series.dtype, series[start:stop].to_list())


def test_a_displayed_arrow_table_is_described_and_bounded():
    table = tables.summary(pa.table({"s": ["x" * 10**6] * 30, "l": [[1] * 10**4] * 30}))
    assert (table["library"], table["kind"], table["shape"]) == ("pyarrow", "dataframe", [30, 2])
    assert table["rows"][19] == ["x" * 500 + "…", [1] * 63]
    assert table["truncated"] == {"rows": True, "columns": False, "cells": True}


@pytest.mark.parametrize(
    "make",
    [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch, lambda d: np.array([*d.values()]).T],
)
def test_pages_in_each_format_are_slices_of_the_table(make):
    rng = random.Random(1)
    for _ in range(20):
        length, offset, limit = (rng.randint(0, 9) for _ in range(3))
        data = {name: [rng.getrandbits(63) for _ in range(length)] for name in "ab"}
        expected = [list(row) for row in zip(*data.values(), strict=True)][offset : offset + limit]
        value = make(data)
        table = encoded(value, offset, limit)
        assert table["shape"] == [length, 2]
        assert [[int(cell) for cell in row] for row in table["rows"]] == expected
        text = tables.Page(value, offset, limit).export("csv")
        assert pd.read_csv(io.BytesIO(text)).values.tolist() == expected
        assert [[*row.values()] for row in from_arrow(value, offset, limit).to_pylist()] == expected


def test_arrow_keeps_equal_names_and_the_index():
    frame = pd.DataFrame([[1, 2]], columns=["a", "a"], index=pd.Index(["r"], name="row"))
    table = from_arrow(frame)
    assert table.column_names == ["a", "a", "row"]
    assert [column.to_pylist() for column in table.columns] == [[1], [2], ["r"]]


def test_a_structured_array_has_its_fields_as_columns():
    table = encoded(np.array([(1, "x")], dtype=[("n", "i4"), ("s", "U1")]))
    assert ([c["name"] for c in table["columns"]], table["rows"]) == (["n", "s"], [[1, "x"]])


def test_refusals():
    for value in ([1], np.zeros((1, 1, 1)), np.array(1)):
        with pytest.raises(tables.NotATable):
            tables.Page(value, 0, 1)
    with pytest.raises(ValueError, match="negative"):
        tables.Page(np.zeros(1), -1, 1)
    with pytest.raises(tables.Unsupported, match="no Arrow form"):
        tables.Page(pd.Series([1, "a"]), 0, 2).export("arrow")
    with pytest.raises(tables.Unsupported, match="unknown format"):
        tables.Page(np.zeros(1), 0, 1).export("xml")
