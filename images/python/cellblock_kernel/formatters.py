"""Names the error of a cell whose value can't be displayed.

When a formatter such as `_repr_html_` raises, ipykernel 7 sets a flag that fails the cell, and
names the error after the cell's exception, which is None. The flag also outlives a cell that
awaits, and is set by any error once a display has been cut short, so it fails sound cells.
"""

import functools
import sys
import traceback
from typing import Any

from IPython.core.displayhook import DisplayHook

_FLAG = "_last_traceback_during_displayhook"


def install(shell: Any) -> None:
    show_stock = shell._showtraceback

    @functools.wraps(show_stock)
    def show(etype: Any, evalue: Any, stb: Any) -> None:
        show_stock(etype, evalue, stb)
        if not getattr(shell, _FLAG, False):
            return
        setattr(shell, _FLAG, False)
        result = shell.displayhook.exec_result
        if result is not None and isinstance(evalue, BaseException) and _is_displaying():
            result.error_in_exec = evalue

    shell._showtraceback = show


def _is_displaying() -> bool:
    frames = traceback.walk_stack(sys._getframe())
    return any(frame.f_code is DisplayHook.__call__.__code__ for frame, _ in frames)
