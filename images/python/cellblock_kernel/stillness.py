"""Tells whether anything in the sandbox can run before the next request.

If nothing can, a snapshot stays the present state until then, and the host need take no other.
"""

import asyncio
import os
import signal
import sys
import threading
from typing import Any

_GUEST = 1
_TIMERS = (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF)


def _is_own(thread: threading.Thread) -> bool:
    """The kernel's threads are hidden from the debugger. A subshell may have a user's tasks."""
    is_hidden = getattr(thread, "is_pydev_daemon_thread", False) or thread.name == "Descriptors"
    return thread is threading.main_thread() or (is_hidden and not thread.name.startswith("subsh"))


def _has_threads() -> bool:
    own = {thread.ident for thread in threading.enumerate() if _is_own(thread)}
    return not own.issuperset(sys._current_frames())  # That has those of _thread too.


def _has_processes() -> bool:
    own = (_GUEST, os.getpid())
    return any(name.isdigit() and int(name) not in own for name in os.listdir("/proc"))


def _has_tasks(loop: Any) -> bool:
    others = asyncio.all_tasks(loop) - {asyncio.current_task(loop)}
    return bool(others) or any(not timer.cancelled() for timer in loop._scheduled)


def is_still(kernel: Any) -> bool:
    try:
        return not (
            kernel.eventloop is not None
            or _has_threads()
            or _has_tasks(kernel.io_loop.asyncio_loop)
            or any(signal.getitimer(timer)[0] for timer in _TIMERS)
            or _has_processes()
        )
    except Exception:  # A cell may have replaced any of these.
        return False
