"""Makes an interrupt end the cell, wherever in a request it lands."""

import signal
import threading
import time
from types import FrameType

_PATIENCE_SECONDS = 0.5


def _absorb(number: int, frame: FrameType | None) -> None:
    """Unlike SIG_IGN, this also absorbs a signal that is already pending."""


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _on_prod(number: int, frame: FrameType | None) -> None:
    handler = signal.getsignal(signal.SIGINT)
    if isinstance(handler, Postponement) and handler.is_overdue():
        raise KeyboardInterrupt


def install() -> None:
    """Handle the SIGURGs that the guest sends after a SIGINT, so that they end a sleep."""
    signal.signal(signal.SIGURG, _on_prod)


def hold() -> None:
    """Keep an interrupt from costing the reply. ipykernel undoes this after the request."""
    if _is_main_thread():
        signal.signal(signal.SIGINT, _absorb)


class Postponement:
    """Keeps an interrupt for the cell's first statement, since IPython's hooks swallow one.

    A hook that hangs is still stopped: by a second interrupt, or once the first is overdue.
    """

    def __init__(self) -> None:
        self._since: float | None = None
        self._is_over = not _is_main_thread()
        if not self._is_over:
            signal.signal(signal.SIGINT, self)

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if self._since is not None or self._is_over:
            raise KeyboardInterrupt
        self._since = time.monotonic()

    def is_overdue(self) -> bool:
        if self._since is None or self._is_over:
            return False
        return time.monotonic() - self._since > _PATIENCE_SECONDS

    def end(self) -> None:
        if self._is_over or not _is_main_thread():
            return
        self._is_over = True
        if signal.getsignal(signal.SIGINT) is self:  # A cell that awaits has ipykernel's handler.
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if self._since is not None:
            signal.raise_signal(signal.SIGINT)
