"""Has a cell run out of memory before the kernel does, so that the kernel can say so and go on."""

import contextlib
import ctypes
import functools
import resource
import signal
import sys
import time
import traceback
from typing import Any

# An option of prctl in Cellblock's Sentry, which lowers RLIMIT_RSS and refuses what passes it.
# It says how full the session's memory is.
_HOLD_BACK_MEMORY = 0x43420001
_HALF_FULL, _NEARLY_FULL = 1, 2
# The Sentry sends this when a cell passes that limit in memory that it was granted before.
_MEMORY_SIGNAL = 62
# Trims take at most a tenth of the time, averaged over some seconds.
_TRIM_SPACING, _TRIM_WINDOW_SECONDS = 10, 5.0


class _Headroom:
    def __init__(self) -> None:
        self._libc = ctypes.PyDLL(None)
        self._usual = resource.getrlimit(resource.RLIMIT_RSS)
        self._next_trim = 0.0
        self.fullness = 0

    def hold_back(self) -> None:
        self.fullness = self._libc.prctl(_HOLD_BACK_MEMORY, 0, 0, 0, 0)
        # What malloc has freed and kept would count against the next large block.
        if self.fullness >= _HALF_FULL and (began := time.monotonic()) > self._next_trim:
            with contextlib.suppress(AttributeError):  # Not glibc.
                self._libc.malloc_trim(ctypes.c_size_t(0))
            earliest = max(self._next_trim, began - _TRIM_WINDOW_SECONDS)
            self._next_trim = earliest + _TRIM_SPACING * (time.monotonic() - began)

    def let_go(self) -> None:
        """This allocates nothing, as ctypes or a context manager would."""
        try:
            resource.setrlimit(resource.RLIMIT_RSS, self._usual)
        except ValueError:  # A cell has lowered the hard limit.
            pass

    def on_warning(self, number: int, frame: object) -> None:
        if resource.getrlimit(resource.RLIMIT_RSS) != self._usual:  # Else the cell has ended.
            raise MemoryError


def install(shell: Any) -> None:
    if resource.getrlimit(resource.RLIMIT_RSS)[0] == resource.RLIM_INFINITY:  # Not in a sandbox.
        return
    headroom, run_code, show_traceback = _Headroom(), shell.run_code, shell.showtraceback

    @functools.wraps(run_code)
    async def run_held_back(*args: Any, **kwargs: Any) -> Any:
        try:
            headroom.hold_back()
            return await run_code(*args, **kwargs)
        finally:
            headroom.let_go()

    @functools.wraps(show_traceback)
    def show_with_room(*args: Any, **kwargs: Any) -> None:
        headroom.let_go()
        error, formatter = sys.exc_info()[1], shell.InteractiveTB
        _clear_frames(error)
        is_short = isinstance(error, MemoryError) or headroom.fullness == _NEARLY_FULL
        if not is_short or (mode := getattr(formatter, "mode", "")) not in ("Context", "Verbose"):
            show_traceback(*args, **kwargs)
            return
        # Those modes parse each file in the traceback, which for pandas takes tens of megabytes.
        formatter.set_mode("Plain")
        try:
            show_traceback(*args, **kwargs)
        finally:
            formatter.set_mode(mode)

    signal.signal(_MEMORY_SIGNAL, headroom.on_warning)
    shell.run_code, shell.showtraceback = run_held_back, show_with_room


def _clear_frames(error: BaseException | None) -> None:
    """IPython keeps the last traceback, whose frames hold what filled the memory."""
    # Without memory for a traceback, Python raises one error in the handling of another.
    for _ in range(32):
        if not isinstance(error, MemoryError):
            return
        traceback.clear_frames(error.__traceback__)
        error = error.__context__
