"""Makes an interrupt end the cell, wherever in a request it lands.

A cell's statements run under Python's own handler. The rest of the time one handler stays in
place and changes its mode, since setting a handler is a system call, which is dear in gVisor.
"""

import enum
import signal
import threading
import time
from types import FrameType

_PATIENCE_SECONDS = 0.5


class Mode(enum.Enum):
    IGNORE = enum.auto()  # Between requests, and where an interrupt would cost the reply.
    RAISE = enum.auto()
    # Before a cell's first statement, where IPython's hooks would swallow an interrupt. A hook
    # that hangs is still stopped: by a second interrupt, or once the first is overdue.
    POSTPONE = enum.auto()


_mode = Mode.IGNORE
_postponed_at: float | None = None


def _on_interrupt(number: int, frame: FrameType | None) -> None:
    global _postponed_at
    if _mode is Mode.POSTPONE and _postponed_at is None:
        _postponed_at = time.monotonic()
    elif _mode is not Mode.IGNORE:
        raise KeyboardInterrupt


def _on_prod(number: int, frame: FrameType | None) -> None:
    if _postponed_at is not None and time.monotonic() - _postponed_at > _PATIENCE_SECONDS:
        raise KeyboardInterrupt


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def install() -> None:
    """Handle the SIGURGs that the guest sends after a SIGINT, so that they end a sleep."""
    signal.signal(signal.SIGURG, _on_prod)


def set_mode(mode: Mode) -> None:
    global _mode, _postponed_at
    if _is_main_thread():
        _mode, _postponed_at = mode, None
        if signal.getsignal(signal.SIGINT) is not _on_interrupt:
            signal.signal(signal.SIGINT, _on_interrupt)


def begin_statement() -> None:
    """Before a cell's first statement, hand over to Python, with any postponed interrupt."""
    global _mode, _postponed_at
    if _mode is not Mode.POSTPONE or not _is_main_thread():
        return
    if signal.getsignal(signal.SIGINT) is _on_interrupt:  # A cell that awaits has ipykernel's.
        signal.signal(signal.SIGINT, signal.default_int_handler)
    is_due, _mode, _postponed_at = _postponed_at is not None, Mode.RAISE, None
    if is_due:
        signal.raise_signal(signal.SIGINT)
