import json
from pathlib import Path

import numpy as np
import pytest
import tomllib
from cellblock_kernel import charts
from cellblock_kernel.charts.room import MAX_BYTES
from matplotlib.cbook import boxplot_stats
from matplotlib.figure import Figure

PLOTS = tomllib.loads((Path(__file__).parent / "charts.toml").read_text())
CASES = [case for case in PLOTS["case"] if "sns." not in case["code"]]


def read(figure):
    return json.loads(json.dumps(charts.describe(figure), allow_nan=False))


@pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])
def test_plots(case):
    figure = Figure()
    exec(PLOTS["setup"] + case["code"], {"ax": figure.subplots()})
    figure.draw_without_rendering()
    axes = read(figure)["axes"][0]
    assert axes["series"] == json.loads(case["series"])
    assert axes.get("partial", False) == case.get("partial", False)
    if "scales" in case:
        assert f"{axes['x']['scale']} {axes['y']['scale']}" == case["scales"]


def test_boxes_are_read_whatever_parts_they_show():
    random = np.random.default_rng(1)
    ax = Figure().subplots()
    for _ in range(30):
        samples = [random.integers(0, 3, random.integers(1, 9)) ** 9 for _ in range(2)]
        parts = "notch patch_artist showcaps showbox showmeans meanline showfliers".split()
        options = {part: bool(random.integers(2)) for part in parts}
        orientation = random.choice(["vertical", "horizontal"])
        for artist in [*ax.lines, *ax.patches]:
            artist.remove()
        ax.boxplot(samples, orientation=orientation, manage_ticks=False, **options)
        [series] = read(ax.figure)["axes"][0]["series"]
        assert series["horizontal"] == (orientation == "horizontal")
        for box, stats in zip(series["boxes"], boxplot_stats(samples), strict=True):
            assert list(box.values())[1:6] == [stats[k] for k in "whislo q1 med q3 whishi".split()]
            outliers = stats["fliers"].tolist() if options["showfliers"] else None
            assert box.get("outliers") == outliers


def test_each_panel_stands_alone_within_one_bound():
    figure = Figure()
    image, large, long, small = figure.subplots(1, 4)
    figure.colorbar(image.imshow([[1]]))
    large.plot(np.arange(10**5))
    long.plot(["x" * 400] * 5000, range(5000))
    small.plot([1, 2])
    small.set_xticks([0, 1, 5], ["a", "b", "unseen"])
    small.set_xlim(0, 1)
    chart = read(figure)
    assert [len(axes["series"]) for axes in chart["axes"][:3]] == [0, 0, 0]
    assert [axes.get("too_large") for axes in chart["axes"]] == [None, True, True, None]
    assert (chart["axes"][3]["x"]["ticks"], chart["axes"][3]["x"]["tick_labels"]) == (
        [0, 1],
        ["a", "b"],
    )
    assert len(json.dumps(chart)) < MAX_BYTES
