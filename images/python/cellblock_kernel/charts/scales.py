"""Turns places on an axis back into what was plotted: numbers, times or categories."""

import bisect
import math
import sys
from typing import Any

from .. import inert
from .room import Room

_MAX_TICKS = 2000
_MICROSECONDS_A_DAY = 86_400_000_000
# Further from the epoch than this, a float of days no longer holds microseconds.
_PRECISE_DAYS = 1 << 16


def number(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def tidy(value: float, magnitude: float) -> float:
    """Take off what rounding has added to a value in sums with numbers of that magnitude."""
    if not magnitude or not math.isfinite(value + magnitude):
        return value
    short = round(value, 13 - math.floor(math.log10(magnitude))) + 0.0
    return short if abs(short - value) <= 4 * math.ulp(magnitude) else value


class Scale:
    def __init__(self, axis: Any, room: Room) -> None:
        self._axis, self._room, self._numpy = axis, room, sys.modules["numpy"]
        converter = axis.get_converter() if hasattr(axis, "get_converter") else axis.converter
        kinds = " ".join(map(inert.class_name, inert.ancestors(type(converter))))
        # Of axes that are shared, only one may have been told the categories.
        mappings = (getattr(other.units, "_mapping", None) for other in axis._get_shared_axis())
        self._categories = list(getattr(axis.units, "_mapping", next(filter(None, mappings), ())))
        # pandas plots a regular time series as counts of its periods.
        self._period: Any = self._find_period() if "PeriodConverter" in kinds else None
        self.name: str = axis.get_scale()
        if self._categories or (self._period and "Q" in self._period.freqstr):
            self.name = "categorical"
        elif "DateConverter" in kinds:
            self.name = "datetime"
        self.is_numeric = self.name not in ("categorical", "datetime")
        self._ticks = self._read_ticks()
        self._named = self._read_named_places()
        self._places = sorted(self._named)

    def _find_period(self) -> Any:
        frequency = next(
            axis.freq for axis in self._axis._get_shared_axis() if hasattr(axis, "freq")
        )
        return sys.modules["pandas"].Period(ordinal=0, freq=frequency)

    def _read_ticks(self) -> list[tuple[float, str]]:
        places = self._axis.get_majorticklocs()
        if len(places) > _MAX_TICKS:
            return []
        # The labels as they were just drawn. Formatting them again would cost as much as all else.
        drawn = zip(places, self._axis.majorTicks, strict=False)
        ticks = [(float(at), tick.label1.get_text()) for at, tick in drawn if tick.get_loc() == at]
        if len(ticks) < len(places) or not any(text for _, text in ticks):  # It was not drawn.
            texts = self._axis.get_major_formatter().format_ticks(places)
            ticks = [(float(at), str(text)) for at, text in zip(places, texts, strict=True)]
        return ticks

    def _read_named_places(self) -> dict[float, str]:
        named = {float(place): name for place, name in enumerate(self._categories)}
        locator = inert.class_name(type(self._axis.get_major_locator()))
        formatter = inert.class_name(type(self._axis.get_major_formatter()))
        if locator == "FixedLocator" and formatter in ("FixedFormatter", "FuncFormatter"):
            given: dict[float, str] = {}
            for place, text in self._ticks:
                given[place] = text if given.get(place, text) == text else ""
            named |= {place: text for place, text in given.items() if text}
        return named

    def describe(self) -> dict[str, Any]:
        low, high = sorted(self._axis.get_view_interval())
        ticks = [tick for tick in self._ticks if low <= tick[0] <= high]
        places = [
            tidy(place, max(abs(low), abs(high)) if self.name == "linear" else 0)
            for place, _ in ticks
        ]
        self._room.take_numbers(len(places))
        return {
            "label": self._room.title(self._axis.get_label_text()),
            "scale": self.name,
            "ticks": places if self._categories else self.values(places),
            "tick_labels": [self._room.text(text) for _, text in ticks],
        }

    def values(self, places: Any, grain: int = 1) -> list[Any]:
        """None stands for NaN and infinity. Times are rounded to `grain` microseconds."""
        places = self._numpy.asarray(places, dtype=float)
        is_finite = self._numpy.isfinite(places)
        known = self._numpy.where(is_finite, places, 0)
        if self._period:
            values = self._periods(known)
        elif self.name == "datetime":
            values = self._times(known, grain)
        elif self._categories:
            values = self._category_names(known.tolist())
        else:
            values = known.tolist()
        for at in self._numpy.flatnonzero(~is_finite).tolist():
            values[at] = None
        return values

    def _category_names(self, places: list[float]) -> list[Any]:
        """A place between categories, as of a jittered point, stays a number."""
        used = (
            int(at) for at in set(places) if at.is_integer() and 0 <= at < len(self._categories)
        )
        names: dict[float, str] = {at: self._room.title(self._categories[at]) for at in used}
        self._room.take(sum(len(names.get(place, "").encode()) for place in places))
        return [names.get(place, place) for place in places]

    def _times(self, days: Any, grain: int) -> list[Any]:
        numpy = self._numpy
        self._room.take(10 * len(days))  # Beyond a number's.
        if (abs(days) >= _PRECISE_DAYS).any():
            grain = max(grain, 1000)
        whole = numpy.floor(days)
        parts = numpy.rint((days - whole) * (_MICROSECONDS_A_DAY / grain)).astype("int64") * grain
        since = (whole.astype("int64") * _MICROSECONDS_A_DAY + parts).astype("timedelta64[us]")
        times = numpy.datetime64(sys.modules["matplotlib.dates"].get_epoch(), "us") + since
        unit = "us" if (parts % 1_000_000).any() else "s"
        return list(numpy.datetime_as_string(times, unit, "UTC").tolist())

    def _periods(self, counts: Any) -> list[Any]:
        if (counts % 1).any() or (abs(counts) > 1 << 53).any():
            raise ValueError("a place is not exactly one period")
        pandas, frequency = sys.modules["pandas"], self._period.freq
        self._room.take(10 * len(counts))
        array = pandas.arrays.PeriodArray(counts.astype("int64"), pandas.PeriodDtype(frequency))
        periods = pandas.PeriodIndex(array)
        if "W-" in self._period.freqstr:  # A weekly index has each week's last day.
            periods = periods.asfreq("D", "end")
        return [text.replace(" ", "T") for text in periods.astype(str).tolist()]

    def names(self, centres: list[float]) -> list[str | None]:
        """The names that one series of bars or boxes stands at, or just beside in a group."""
        if not self._places or not centres:
            return [None] * len(centres)
        nearest = [self._nearest(centre) for centre in centres]
        offsets = [centre - place for centre, (place, _) in zip(centres, nearest, strict=True)]
        # Were only some bars' places named, the others would be at several distances from them.
        is_dodged = max(offsets) - min(offsets) < 1e-6 and (
            len(centres) > 1 or abs(offsets[0]) < 0.5
        )
        return [
            self._named[place]
            if abs(offset) < 1e-6 * min(gap, 1) or (is_dodged and abs(offset) < 0.499 * gap)
            else None
            for offset, (place, gap) in zip(offsets, nearest, strict=True)
        ]

    def _nearest(self, centre: float) -> tuple[float, float]:
        """The nearest named place, and how far that is from the next."""
        places, after = self._places, bisect.bisect(self._places, centre)
        around = range(max(after - 1, 0), min(after + 1, len(places)))
        at = min(around, key=lambda i: abs(places[i] - centre))
        gaps = [abs(places[i] - places[at]) for i in (at - 1, at + 1) if 0 <= i < len(places)]
        return places[at], min(gaps, default=1)

    def spell(self, places: list[float]) -> list[str]:
        """Places as text, for bars and boxes that have no name."""
        values = self.values(places, grain=1000)  # Their centres are sums.
        return [f"{value:.15g}" if isinstance(value, float) else str(value) for value in values]
