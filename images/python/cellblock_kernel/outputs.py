"""Adds descriptions of tables, figures and values to the outputs of cells that ask for them."""

import contextlib
import functools
from typing import Any

from . import cells, charts, inert, jsonvalues, masking, tables

TABLE = "application/vnd.cellblock.table+json"
FIGURE = "application/vnd.cellblock.figure+json"
CHART = "application/vnd.cellblock.chart+json"
VALUE = "application/vnd.cellblock.value+json"

_MAX_AXES = 64
_MAX_LEGEND = 32
_MAX_TEXT = 500


def install(shell: Any) -> None:
    formatter = shell.display_formatter
    format_stock = formatter.format

    @functools.wraps(format_stock)
    def format_described(obj: object, *args: Any, **kwargs: Any) -> Any:
        data, metadata = format_stock(obj, *args, **kwargs)
        cell = cells.current()
        # No data means that the object has displayed itself.
        if data and cell and cell.describe:
            with contextlib.suppress(Exception):
                if table := tables.summary(obj):
                    data[TABLE] = table
                elif figure := _figure(obj):
                    data[FIGURE] = figure
                    if chart := charts.describe(obj):
                        data[CHART] = chart
                elif (value := jsonvalues.convert(obj)) is not None:
                    data[VALUE] = value
        return data, metadata

    formatter.format = format_described


def _text(text: str) -> str:
    return masking.label(text, _MAX_TEXT)


def _figure(figure: Any) -> dict[str, Any] | None:
    cls = inert.loaded("matplotlib.figure", "Figure")
    if cls is None or not inert.is_a(figure, cls):
        return None
    return {
        "version": 1,
        "title": _text(figure.get_suptitle()),
        "axes": [_axes(axes) for axes in figure.axes[:_MAX_AXES]],
    }


def _axes(axes: Any) -> dict[str, Any]:
    titles = [axes.get_title(place) for place in ("left", "center", "right")]
    legend = axes.get_legend()
    entries = legend.get_texts()[:_MAX_LEGEND] if legend else []
    described = {
        "title": _text(" ".join(filter(None, titles))),
        "xlabel": _text(axes.get_xlabel()),
        "ylabel": _text(axes.get_ylabel()),
        "legend": [_text(entry.get_text()) for entry in entries],
    }
    if hasattr(axes, "get_zlabel"):
        described["zlabel"] = _text(axes.get_zlabel())
    return described
