"""Writes times in ISO 8601, to the nanosecond."""

import datetime
from dataclasses import dataclass


@dataclass(frozen=True)
class Precise:
    """A time or duration that Python's own classes would round."""

    text: str


def with_nanoseconds(value: datetime.datetime | datetime.time, nanoseconds: int) -> Precise:
    whole, _, rest = value.isoformat(timespec="microseconds").partition(".")
    return Precise(f"{whole}.{rest[:6]}{nanoseconds:03}{rest[6:]}")


def duration(nanoseconds: int) -> str:
    """In seconds, the one form in which a negative duration is unambiguous."""
    whole, fraction = divmod(abs(nanoseconds), 10**9)
    digits = f"{whole}.{fraction:09}".rstrip("0").rstrip(".")
    return f"{'-' if nanoseconds < 0 else ''}PT{digits}S"
