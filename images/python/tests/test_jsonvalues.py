import collections
import datetime
import json

import numpy as np
import pandas as pd
import pytest
from cellblock_kernel import jsonvalues

Point = collections.namedtuple("Point", "x y")


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ([], "[]"),
        (
            {"b": (1, None), "a": Point(True, "é\ud800")},
            r'{"b": [1, null], "a": [true, "é\\ud800"]}',
        ),
        (
            {1: 2**63, None: float("nan"), 1.5: -np.inf},
            f'{{"1": {2**63}, "null": null, "1.5": null}}',
        ),
        (collections.Counter("aa"), '{"a": 2}'),
        ([np.int8(1), np.float32(0.1), np.True_, np.str_("a")], '[1, 0.1, true, "a"]'),
        ([np.array([[1.5, np.nan]]), np.array(["a", 1], object)], '[[[1.5, null]], ["a", 1]]'),
        ([np.array(["2024-01-02", "NaT"], "M8[D]"), pd.NaT], '[["2024-01-02", null], null]'),
        (
            {datetime.date(2024, 1, 2): pd.Timestamp("2024-01-02", tz="UTC")},
            '{"2024-01-02": "2024-01-02T00:00:00+00:00"}',
        ),
    ],
)
def test_values(value, text):
    assert json.dumps(jsonvalues.convert(value), ensure_ascii=False) == text


def test_what_json_cannot_hold_whole_is_left_out():
    class Loud(dict):
        def __getattribute__(self, name):
            raise AssertionError(name)

    circle = []
    circle.append(circle)
    wide = [[0] * 300] * 300
    for value in (
        *(
            1,
            "a",
            {1},
            Loud(),
            [Loud()],
            [b"a"],
            [2**64],
            {1: 0, "1": 0},
            {(1, 2): 0},
            circle,
            wide,
        ),
        *(["é" * 200_000], [np.zeros((10**9, 0))], [np.ma.array([1], mask=True)], [np.array([1j])]),
    ):
        assert jsonvalues.convert(value) is None
