"""Box plots. matplotlib keeps no record of one, but always draws its lines in the same order."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .legend import has_stroke, own_label
from .panel import Panel
from .scales import number


@dataclass
class _Box:
    side: int  # The coordinate of its place: 0 if it stands upright.
    place: float
    numbers: dict[str, float]
    parts: list[Any]
    outliers: Any = None  # Unknown if they were not drawn.
    label: str = ""


def read(panel: Panel) -> Iterator[dict[str, Any]]:
    lines, found, at = panel.lines(), [], 0
    while at + 2 < len(lines):
        box = _box_at(lines, at, 0) or _box_at(lines, at, 1)
        if box is None:
            at += 1
            continue
        outline, at = lines[at - 1 : at], at + len(box.parts)
        box.parts += [line for line in outline if _key(line.get_xydata(), box.side) == _key_of(box)]
        found.append(box)
    if not found:
        return
    patches = {
        _key(patch.get_path().vertices, side): patch
        for patch in panel.artists("patches", "PathPatch")
        for side in (0, 1)
    }
    for box in found:
        if patch := patches.get(_key_of(box)):
            box.parts.append(patch)
        labels = filter(None, map(own_label, box.parts))
        box.label = next(labels, "") or (panel.legend.name_of(patch) if patch else "")
    for (side, label), group in itertools.groupby(found, lambda box: (box.side, box.label)):
        boxes = list(group)
        parts = [part for box in boxes for part in box.parts]
        if panel.scales(side == 1)[1].is_numeric:
            panel.claim(*parts)
            described = [_describe(panel, box) for box in boxes]
            yield panel.series("box", label, horizontal=side == 1, boxes=described)
        else:
            panel.leave_out(*parts)


def _key(outline: Any, side: int) -> tuple[float, ...] | None:
    """What an outline, plain or notched, has in common with its box."""
    if len(outline) not in (5, 6, 11, 12):  # A patch has one point more than a line.
        return None
    centre = float(outline[0, side] + outline[1, side]) / 2
    return side, round(centre, 6), float(outline[0, 1 - side])


def _key_of(box: _Box) -> tuple[float, ...]:
    return box.side, round(box.place, 6), box.numbers["first_quartile"]


def _ends(line: Any, side: int) -> list[float] | None:
    """A straight line's two coordinates on that side, and then its two others."""
    places = line.get_xydata()
    return [*places[:, side].tolist(), *places[:, 1 - side].tolist()] if len(places) == 2 else None


def _box_at(lines: list[Any], at: int, side: int) -> _Box | None:
    """Two whiskers, then perhaps two caps, the median, and perhaps the mean and the outliers."""
    lower, upper = _ends(lines[at], side), _ends(lines[at + 1], side)
    if not lower or not upper or len({*lower[:2], *upper[:2]}) > 1:
        return None
    place, (first, low), (third, high) = lower[0], lower[2:], upper[2:]
    levels, end = [], at + 2
    for line in lines[end : end + 4]:
        ends = _ends(line, side)
        if not ends or ends[2] != ends[3] or not min(ends[:2]) < place < max(ends[:2]):
            break
        levels.append(ends[2])
    has_caps = len(levels) >= 3 and levels[:2] == [low, high]
    if not levels or not low <= first <= (median := levels[2 * has_caps]) <= third <= high:
        return None
    end += min(len(levels), 2 + 2 * has_caps)
    numbers = {"min": low, "first_quartile": first, "median": median}
    box = _Box(side, place, numbers | {"third_quartile": third, "max": high}, lines[at:end])
    for order, line in enumerate(lines[end : end + 2]):
        places = line.get_xydata()
        if has_stroke(line) or (places[:, side] != place).any():
            break
        if line.get_label() == "_nolegend_":
            box.outliers = places[:, 1 - side]
        elif order or len(places) != 1:  # Not the mean either.
            break
        box.parts.append(line)
        if box.outliers is not None:
            break
    return box


def _describe(panel: Panel, box: _Box) -> dict[str, Any]:
    along, across = panel.scales(box.side == 1)
    panel.room.take_numbers(10)
    name = along.names([box.place])[0] or along.spell([box.place])[0]
    described: dict[str, Any] = {"label": panel.room.text(name)}
    described |= {key: number(value) for key, value in box.numbers.items()}
    if box.outliers is not None:
        panel.room.take_numbers(len(box.outliers))
        described["outliers"] = [v for v in across.values(box.outliers) if v is not None]
    return described
