"""Reads the numbers back out of a matplotlib figure. What can't be told exactly is left out."""

import sys
import warnings
from typing import Any

from . import bars, boxes, pies, points
from .legend import Legend
from .panel import Panel
from .room import Room, TooLarge
from .scales import Scale

_MAX_AXES = 64
_MAX_ARTISTS = 10_000


def describe(figure: Any) -> dict[str, Any] | None:
    panels = [axes for axes in figure.axes if axes.get_visible() and not hasattr(axes, "_colorbar")]
    if not 0 < len(panels) <= _MAX_AXES:
        return None
    room = Room()
    with warnings.catch_warnings(), sys.modules["numpy"].errstate(all="ignore"):
        warnings.simplefilter("ignore")
        described = [_axes(axes, room) for axes in panels]
    return {"version": 1, "title": room.title(figure.get_suptitle()), "axes": described}


def _axes(axes: Any, room: Room) -> dict[str, Any]:
    titles = [axes.get_title(place) for place in ("left", "center", "right")]
    described: dict[str, Any] = {"title": room.title(" ".join(filter(None, titles))), "series": []}
    if axes.name != "rectilinear":  # Such as polar axes, or a map.
        return described | {"partial": True}
    try:
        return described | _contents(axes, room)
    except TooLarge:
        return described | {"partial": True, "too_large": True}
    except Exception:  # The other axes may still be read.
        return described | {"partial": True}


def _contents(axes: Any, room: Room) -> dict[str, Any]:
    drawn = [*axes.lines, *axes.collections, *axes.patches, *axes.images, *axes.child_axes]
    if len(drawn) > _MAX_ARTISTS:
        raise TooLarge
    unread = {id(artist): artist for artist in drawn if artist.get_visible()}
    x, y = Scale(axes.xaxis, room), Scale(axes.yaxis, room)
    panel = Panel(axes, x, y, Legend(axes), room, unread)
    # Lines come last, since bars and boxes are partly made of them.
    readers = (pies.read, bars.read, boxes.read, points.read)
    contents = {"x": x.describe(), "y": y.describe()}
    series = [one for read in readers for one in read(panel)]
    is_partial = panel.is_partial or not all(map(_is_blank, unread.values()))
    return {**contents, "series": series} | ({"partial": True} if is_partial else {})


def _is_blank(artist: Any) -> bool:
    """seaborn draws rectangles of no size for its legends."""
    return hasattr(artist, "get_width") and artist.get_width() == 0 == artist.get_height()
