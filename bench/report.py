"""Timing, and the rows of the table."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

HEADER = (
    "| Measure | Cellblock | Against | Its figure | Ratio | Target | Holds |\n"
    "|---|---|---|---|---|---|---|"
)


def timed(step: Callable[[], object]) -> float:
    began = time.perf_counter()
    step()
    return time.perf_counter() - began


def interleave(rounds: int, *turns: Callable[[], float], block: int = 1) -> list[list[float]]:
    """Collect each turn's samples. They take turns in blocks, and in going first."""
    samples: list[list[float]] = [[] for _ in turns]
    for first in range(rounds):
        for offset in range(len(turns)):
            index = (first + offset) % len(turns)
            samples[index] += [turns[index]() for _ in range(block)]
    return samples


def percentile(samples: Sequence[float], percent: int) -> float:
    """By nearest rank."""
    return sorted(samples)[math.ceil(len(samples) * percent / 100) - 1]


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def duration(seconds: float) -> str:
    return f"{figure(seconds)} s" if seconds >= 1 else f"{figure(seconds * 1000)} ms"


def megabytes(size: float) -> str:
    return f"{figure(size / 1e6)} MB"


@dataclass
class Row:
    measure: str
    ours: str
    against: str = ""
    theirs: str = ""
    ratio: str = ""
    target: str = ""
    holds: bool | None = None

    def __str__(self) -> str:
        verdict = {True: "yes", False: "**no**", None: ""}[self.holds]
        cells = self.measure, self.ours, self.against, self.theirs, self.ratio, self.target, verdict
        return f"| {' | '.join(cells)} |"


def amount(
    measure: str, ours: float, most: float | None, against: str = "", theirs: float = 0
) -> Row:
    """A row of bytes, whose target is a size and not a ratio."""
    row = Row(measure, megabytes(ours))
    if against:
        row.against, row.theirs = against, megabytes(theirs)
        row.ratio = f"{figure(ours / theirs)}× as much"
    if most is not None:
        row.target, row.holds = f"at most {megabytes(most)}", ours <= most
    return row


def speedup(measure: str, ours: float, against: str, theirs: float, least: float | None) -> Row:
    """A row that says how many times faster Cellblock is."""
    row = Row(measure, duration(ours), against, duration(theirs))
    row.ratio = f"{figure(theirs / ours)}× as fast"
    if least is not None:
        row.target, row.holds = f"at least {least:g}×", theirs / ours >= least
    return row


def cost(measure: str, ours: float, against: str, theirs: float, most: float | None) -> Row:
    """A row that says how many times as long Cellblock takes."""
    row = Row(measure, duration(ours), against, duration(theirs))
    row.ratio = f"{figure(ours / theirs)}× as long"
    if most is not None:
        row.target, row.holds = f"at most {most:g}×", ours / theirs <= most
    return row
