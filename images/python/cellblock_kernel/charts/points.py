"""Lines and scatter plots."""

import sys
from collections.abc import Iterator
from typing import Any

from .legend import has_marker, has_stroke, own_label
from .panel import Panel

_MAX_HUES = 64


def read(panel: Panel) -> Iterator[dict[str, Any]]:
    yield from _lines(panel)
    for collection in panel.artists("collections", "PathCollection"):
        if collection.get_offset_transform() is panel.axes.transData:
            panel.claim(collection)
            yield from _scatter(panel, collection)


def _lines(panel: Panel) -> Iterator[dict[str, Any]]:
    labels, trimmings = {}, set()
    for container in panel.axes.containers:
        if hasattr(container, "has_yerr"):
            labels[id(container[0])] = own_label(container)
            trimmings |= set(map(id, container[1]))  # The caps of error bars.
        elif hasattr(container, "markerline"):
            labels[id(container.markerline)] = own_label(container)
            trimmings.add(id(container.baseline))
    lines = [line for line in panel.lines() if id(line) not in trimmings]
    # pandas draws stacked lines and areas at running totals, under each column's own name.
    if len(lines) > 1 and hasattr(panel.axes, "_stacker_pos_prior"):
        return
    for line in lines:
        panel.claim(line)
        places = line.get_xydata()
        panel.room.check_numbers(places.size)
        if not (has_stroke(line) or has_marker(line)) or not _are_finite(places).any():
            continue
        label = own_label(line) or labels.get(id(line))
        if not label and _marks_one_category(panel, line):
            panel.leave_out(line)
        else:
            label = label or panel.legend.name_of(line)
            yield _series(panel, "line" if has_stroke(line) else "scatter", label, places)


def _marks_one_category(panel: Panel, line: Any) -> bool:
    """As seaborn's error bars do, and the lines inside its violins."""
    places = line.get_xydata()
    if not has_stroke(line) or not (len(places) in (2, 8) or line.get_marker() in ("_", "|")):
        return False
    stem = places[3:5] if len(places) == 8 and not _are_finite(places)[2] else places
    scales = (panel.x, panel.y)
    return any(scales[i].name == "categorical" and (stem[:, i] == stem[0, i]).all() for i in (0, 1))


def _scatter(panel: Panel, collection: Any) -> Iterator[dict[str, Any]]:
    numpy = sys.modules["numpy"]
    places = numpy.ma.filled(numpy.ma.asarray(collection.get_offsets(), dtype=float), numpy.nan)
    panel.room.check_numbers(places.size)
    is_drawn, colours = _are_finite(places), collection.get_facecolor()
    if not is_drawn.any():
        return
    label = own_label(collection) or panel.legend.name_of(collection)
    if not label and len(colours) == len(places):  # seaborn gives all hues one collection.
        hues, firsts, hue_of = numpy.unique(
            colours[is_drawn, :3], axis=0, return_index=True, return_inverse=True
        )
        names = [panel.legend.name_of_marker(hue) for hue in hues[:_MAX_HUES]]
        if len(names) == len(hues) == len(set(names)) and all(names):
            for hue in firsts.argsort().tolist():
                yield _series(panel, "scatter", names[hue], places[is_drawn][hue_of.ravel() == hue])
            return
    yield _series(panel, "scatter", label, places[is_drawn])


def _are_finite(places: Any) -> Any:
    return sys.modules["numpy"].isfinite(places).all(axis=1)


def _series(panel: Panel, kind: str, label: str, places: Any) -> dict[str, Any]:
    panel.room.take_numbers(places.size)
    pairs = zip(panel.x.values(places[:, 0]), panel.y.values(places[:, 1]), strict=True)
    return panel.series(kind, label, points=list(pairs))
