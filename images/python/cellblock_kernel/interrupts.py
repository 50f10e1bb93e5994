"""Makes an interrupt end the cell, wherever in a request it lands.

A cell's statements run under Python's own handler. The rest of the time one handler stays in
place and changes its mode, since setting a handler is a system call, which is dear in gVisor.
"""

import asyncio
import enum
import math
import signal
import threading
import time
import traceback
from types import FrameType
from typing import Any

_PATIENCE_SECONDS = 0.5


class Mode(enum.Enum):
    IGNORE = enum.auto()  # Between requests, and where an interrupt would cost the reply.
    RAISE = enum.auto()
    # Before a cell's first statement, where IPython's hooks would swallow an interrupt. A hook
    # that hangs is still stopped: by a second interrupt, or once the first is overdue.
    POSTPONE = enum.auto()


_mode = Mode.IGNORE
_postponed_at: float | None = None
_statement: object = None  # The code that the main shell began last.
# What each request under way found. A cell can handle others, as when it waits for a widget.
_outer: list[tuple[Mode, Any]] = []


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
    """Also handle the SIGURGs that the guest sends after a SIGINT, so that they end a sleep."""
    set_mode(Mode.IGNORE)
    signal.signal(signal.SIGURG, _on_prod)


def set_mode(mode: Mode, handler: Any = _on_interrupt) -> None:
    global _mode, _postponed_at
    if _is_main_thread():
        _mode, _postponed_at = mode, None
        if signal.getsignal(signal.SIGINT) is not handler:
            signal.signal(signal.SIGINT, handler)


def begin_request() -> None:
    if _is_main_thread():
        _outer.append((_mode, signal.getsignal(signal.SIGINT)))
        set_mode(Mode.RAISE)


def end_request() -> None:
    if _is_main_thread():
        set_mode(*_outer.pop())


def mend_cancelling() -> None:
    """ipykernel's handler for a cell that awaits neither wakes the loop nor stops busy code."""
    cancel: Any = signal.getsignal(signal.SIGINT)
    loop = asyncio.get_running_loop()

    def handle(number: int, frame: FrameType | None) -> None:
        global _postponed_at
        # Raised anywhere but in the cell's own code, it would end the loop, and so the kernel.
        if _mode is Mode.POSTPONE:
            _postponed_at = math.inf  # Never overdue.
        elif any(caller.f_code is _statement for caller, _ in traceback.walk_stack(frame)):
            raise KeyboardInterrupt
        else:
            cancel(number, frame)
            loop.call_soon_threadsafe(lambda: None)

    signal.signal(signal.SIGINT, handle)


def begin_statement(code: object) -> None:
    """Before a cell's first statement, hand over the signal, with any postponed interrupt."""
    global _mode, _postponed_at, _statement
    if not _is_main_thread():
        return
    _statement = code
    if _mode is not Mode.POSTPONE:
        return
    if signal.getsignal(signal.SIGINT) is _on_interrupt:  # A cell that awaits has another.
        signal.signal(signal.SIGINT, signal.default_int_handler)
    is_due, _mode, _postponed_at = _postponed_at is not None, Mode.RAISE, None
    if is_due:
        raise KeyboardInterrupt
