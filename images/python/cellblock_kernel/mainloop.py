"""Keeps the main event loop running until the kernel is told to shut down.

Cells share that loop. It ends when one stops it, when a task raises SystemExit, and when
nest_asyncio runs callbacks that the outer loop had counted on.
"""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import Any

from . import exits

# A loop that fails this often without making one turn is beyond repair, as with its poller closed.
_MAX_FALSE_STARTS = 1000


def is_final(kernel: Any, error: BaseException) -> bool:
    """Whether an error may end a task that handles requests."""
    return isinstance(error, GeneratorExit) or exits.is_leaving(kernel.shell)


@contextlib.contextmanager
def restored() -> Iterator[None]:
    """A cell may unset the running loop so as to run another. No later cell could run."""
    loop = asyncio._get_running_loop()
    try:
        yield
    finally:
        asyncio._set_running_loop(loop)


def keep_running(kernel: Any) -> None:
    loop, false_starts = kernel.io_loop, 0

    def note_turn() -> None:
        nonlocal false_starts
        false_starts = 0

    def start() -> None:
        nonlocal false_starts
        del loop.start  # A cell that starts the loop must hear that it is running.
        while not exits.is_leaving(kernel.shell):
            false_starts += 1
            loop.asyncio_loop.call_soon(note_turn)
            try:
                loop.start()
            except BaseException:
                if false_starts >= _MAX_FALSE_STARTS:
                    raise
                kernel.log.debug("the event loop ended", exc_info=True)

    def close(all_fds: bool = False) -> None:
        """Tornado would drop the kernel's sockets before asyncio refused."""
        raise RuntimeError("Cannot close a running event loop")

    loop.start, loop.close = start, close
