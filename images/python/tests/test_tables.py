import base64
import datetime
import io
import json
import random
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from cellblock_kernel import masking, tables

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


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, lambda d: np.array([*d.values()]).T])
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
