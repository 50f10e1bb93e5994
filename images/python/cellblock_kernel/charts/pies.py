"""Pies and rings."""

from collections.abc import Iterator
from typing import Any

from .. import inert
from .legend import own_label
from .panel import Panel


def read(panel: Panel) -> Iterator[dict[str, Any]]:
    wedges = panel.artists("patches", "Wedge")
    if not wedges:
        return
    panel.claim(*wedges, *panel.artists("patches", "Shadow"))
    panel.room.take_numbers(3 * len(wedges))
    # Before it had this class, matplotlib worked out the shares in single precision.
    digits = 10 if inert.loaded("matplotlib.container", "PieContainer") else 3
    slices = [
        {
            "label": panel.room.text(own_label(wedge) or panel.legend.name_of(wedge)),
            "angle": round(_finite(wedge.theta2) - _finite(wedge.theta1), digits),
            "radius": _finite(wedge.r),
        }
        for wedge in wedges
    ]
    yield panel.series("pie", "", slices=slices)


def _finite(value: Any) -> float:
    if not abs(value) < float("inf"):
        raise ValueError("a slice has no size")
    return float(value)
