"""Keeps this package's frames out of the tracebacks that cells show."""

import functools
import os
import sys
from types import TracebackType
from typing import Any

_FOLDER = os.path.join(os.path.dirname(__file__), "")
_MAX_LINKED_ERRORS = 100


def install(shell: Any) -> None:
    show_stock = shell.showtraceback

    @functools.wraps(show_stock)
    def show(exc_tuple: Any = None, *args: Any, **kwargs: Any) -> None:
        _trim_linked(exc_tuple[1] if exc_tuple else sys.exc_info()[1])
        show_stock(exc_tuple, *args, **kwargs)

    shell.showtraceback = show


def _trim_linked(first: BaseException | None) -> None:
    errors = [first]
    for _ in range(_MAX_LINKED_ERRORS):  # Causes can form a circle.
        if errors and isinstance(error := errors.pop(), BaseException):
            _trim(error.__traceback__)
            errors += error.__cause__, error.__context__


def _trim(entry: TracebackType | None) -> None:
    """The first entry stays, since IPython skips it as its own."""
    while entry is not None and (following := entry.tb_next) is not None:
        if following.tb_frame.f_code.co_filename.startswith(_FOLDER):
            entry.tb_next = following.tb_next
        else:
            entry = following
