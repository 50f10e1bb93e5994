"""Names a series as a reader would: by its own label, or by the one entry that looks like it."""

import sys
from collections.abc import Hashable
from typing import Any

_MAX_ENTRIES = 1000


def own_label(artist: Any) -> str:
    label = artist.get_label()
    return label if isinstance(label, str) and not label.startswith("_") else ""


def tint(colour: Any) -> tuple[float, ...]:
    """Without its opacity, which a legend often doesn't share."""
    return tuple(round(part, 4) for part in sys.modules["matplotlib.colors"].to_rgb(colour))


def has_stroke(line: Any) -> bool:
    return bool(line.get_linestyle() != "None" and line.get_linewidth() > 0)


def has_marker(line: Any) -> bool:
    return str(line.get_marker()) not in ("None", "none", "", " ")


def _look(artist: Any) -> Hashable:
    if hasattr(artist, "get_xydata"):
        if has_stroke(artist):
            return "line", tint(artist.get_color()), artist.get_linestyle(), has_marker(artist)
        return "marker", tint(artist.get_markerfacecolor())
    if hasattr(artist, "get_offsets"):
        colours = artist.get_facecolor()
        return ("marker", tint(colours[0])) if len(colours) == 1 else None
    if hasattr(artist, "get_patch_transform"):
        colour = artist.get_facecolor() if artist.get_fill() else artist.get_edgecolor()
        return "patch", tint(colour), artist.get_hatch()
    return None


class Legend:
    def __init__(self, axes: Any) -> None:
        self._names: dict[Hashable, str] = {}
        own = axes.get_legend()
        for legend in [own] if own else axes.figure.legends:
            entries = list(zip(legend.legend_handles, legend.get_texts(), strict=False))
            for handle, text in entries if len(entries) <= _MAX_ENTRIES else ():
                if (look := _look(handle)) is not None:
                    name = text.get_text()
                    self._names[look] = name if self._names.get(look, name) == name else ""
        self._own = {own_label(artist) for artist in axes.get_children() if _has_data(artist)}
        self._own |= {
            own_label(container)
            for container in axes.containers
            if isinstance(container, tuple) and container
        }

    def name_of(self, artist: Any) -> str:
        """An entry that is some series' own label is that series', whatever else looks like it."""
        name = self._names.get(_look(artist), "") if self._names else ""
        return "" if name in self._own else name

    def name_of_marker(self, colour: Any) -> str:
        name = self._names.get(("marker", tint(colour)), "")
        return "" if name in self._own else name


def _has_data(artist: Any) -> bool:
    """seaborn's labelled artists are empty, and only stand for the real ones."""
    if hasattr(artist, "get_xydata"):
        return len(artist.get_xydata()) > 0
    return hasattr(artist, "get_offsets") and len(artist.get_offsets()) > 0
