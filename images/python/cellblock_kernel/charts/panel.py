"""One pair of axes while it is read."""

from dataclasses import dataclass
from typing import Any

from .. import inert
from .legend import Legend
from .room import Room
from .scales import Scale


@dataclass
class Panel:
    axes: Any
    x: Scale
    y: Scale
    legend: Legend
    room: Room
    unread: dict[int, Any]  # The artists that no series accounts for yet, by id.
    is_partial: bool = False

    def artists(self, module: str, name: str) -> list[Any]:
        """The unread ones of a class of matplotlib's."""
        cls = inert.loaded(f"matplotlib.{module}", name)
        return [artist for artist in self.unread.values() if inert.is_a(artist, cls)]

    def lines(self) -> list[Any]:
        """The unread lines that are placed by data, as one across the whole panel is not."""
        in_data = self.axes.transData
        return [line for line in self.artists("lines", "Line2D") if line.get_transform() is in_data]

    def claim(self, *artists: Any) -> None:
        for artist in artists:
            self.unread.pop(id(artist), None)

    def leave_out(self, *artists: Any) -> None:
        self.claim(*artists)
        self.is_partial = True

    def scales(self, is_horizontal: bool) -> tuple[Scale, Scale]:
        """The scale that bars or boxes stand along, and that of their values."""
        return (self.y, self.x) if is_horizontal else (self.x, self.y)

    def series(self, kind: str, label: str, **contents: Any) -> dict[str, Any]:
        self.room.take_numbers(4)
        return {"type": kind, "label": self.room.text(label), **contents}
