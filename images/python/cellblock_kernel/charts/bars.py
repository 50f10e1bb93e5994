"""Bar charts and histograms."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from .legend import own_label
from .panel import Panel
from .scales import Scale, number, tidy


class _Bar(NamedTuple):
    start: float
    width: float
    base: float
    value: float

    @property
    def centre(self) -> float:
        return self.start + self.width / 2


def read(panel: Panel) -> Iterator[dict[str, Any]]:
    centres: tuple[set[float], set[float]] = (set(), set())  # Along x, and along y.
    for container in panel.axes.containers:
        if getattr(container, "orientation", None) not in ("vertical", "horizontal"):
            continue
        is_horizontal = container.orientation == "horizontal"
        along, across = panel.scales(is_horizontal)
        patches = [patch for patch in container if id(patch) in panel.unread]
        if not patches or not across.is_numeric:  # A span of time, say, has no one value.
            continue
        panel.claim(*patches)
        panel.room.take_numbers(6 * len(patches))
        bars = [_measure(patch, is_horizontal) for patch in patches]
        if bars := [bar for bar in bars if math.isfinite(bar.centre)]:
            centres[is_horizontal].update(round(bar.centre, 9) for bar in bars)
            described = _describe(panel, bars, along)
            label = _label(panel, container, patches)
            yield panel.series("bar", label, horizontal=is_horizontal, bars=described)
    if any(centres):
        _pass_over_error_bars(panel, centres)


def _measure(patch: Any, is_horizontal: bool) -> _Bar:
    x, y = float(patch.get_x()), float(patch.get_y())
    width, height = float(patch.get_width()), float(patch.get_height())
    return _Bar(y, height, x, width) if is_horizontal else _Bar(x, width, y, height)


def _label(panel: Panel, container: Any, patches: list[Any]) -> str:
    # A histogram puts its label on its first bar.
    on_first = "" if any(map(own_label, patches[1:])) else own_label(patches[0])
    if label := own_label(container) or on_first:
        return label
    is_one_colour = len({tuple(patch.get_facecolor()) for patch in patches}) == 1
    return panel.legend.name_of(patches[0]) if is_one_colour else ""


def _describe(panel: Panel, bars: list[_Bar], along: Scale) -> list[dict[str, Any]]:
    reach = max(abs(bar.start) + abs(bar.width) for bar in bars)
    centres = [tidy(bar.centre, reach) for bar in bars]
    starts = [tidy(bar.start, reach) for bar in bars]
    ends = [tidy(bar.start + bar.width, reach) for bar in bars]
    names = along.names(centres)
    are_bins = len(bars) > 1 and all(
        abs(one.start + one.width - following.start) <= 1e-6 * abs(one.width)
        for one, following in itertools.pairwise(bars)
    )
    edges: list[Any] = [None] * len(bars)
    if all(names):
        places = []
    elif are_bins and not any(names):
        spans = zip(along.spell(starts), along.spell(ends), strict=True)
        places = [f"{start} to {end}" for start, end in spans]
        edges = list(zip(along.values(starts, 1000), along.values(ends, 1000), strict=True))
    else:
        places = along.spell(centres)
    # matplotlib adds the first base to each value, and takes it off again.
    first_base = next((abs(bar.base) for bar in bars if math.isfinite(bar.base)), 0)
    described = []
    for at, bar in enumerate(bars):
        value = tidy(bar.value, first_base + abs(bar.value)) if first_base else bar.value
        one = {"label": panel.room.text(names[at] or places[at]), "value": number(value)}
        if base := number(bar.base):
            one["base"] = base
        described.append(one | {"edges": edges[at]} if edges[at] else one)
    return described


def _pass_over_error_bars(panel: Panel, centres: tuple[set[float], set[float]]) -> None:
    """seaborn's are plain lines on a bar's centre, of two points, or of eight with caps."""
    for line in panel.lines():
        places = line.get_xydata()
        if len(places) in (2, 8) and not own_label(line) and not math.isnan(places[0].sum()):
            stem = places if len(places) == 2 else places[3:5]
            for side in (0, 1):
                if (
                    stem[0, side] == stem[1, side]
                    and round(float(stem[0, side]), 9) in centres[side]
                ):
                    panel.leave_out(line)
