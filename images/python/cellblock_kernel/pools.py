"""A pool's workers serve whichever cell has work, so their output goes to the latest one.

Other threads and forked children stay with the cell that ipykernel gives them.
"""

import os
import sys
import threading
from typing import Any

_POOLS = {
    "concurrent.futures.process",
    "concurrent.futures.thread",
    "logging.handlers",
    "multiprocessing.pool",
}

_is_forked = False


def _note_fork() -> None:
    global _is_forked
    _is_forked = True


os.register_at_fork(after_in_child=_note_fork)


def _is_worker(worker: object) -> bool:
    return getattr(getattr(worker, "_target", None), "__module__", None) in _POOLS


def is_worker_process() -> bool:
    process = _is_forked and sys.modules.get("multiprocessing.process")
    return bool(process and _is_worker(process.current_process()))


class _Owners(dict[int, Any]):
    """Where ipykernel 6 has each thread note, as it starts, whose it is."""

    def __setitem__(self, thread: int, owner: Any) -> None:
        if _is_worker(threading.current_thread()):
            self.pop(thread, None)  # An ended thread may have had its number.
        else:
            super().__setitem__(thread, owner)


def free_threads(stream: object) -> None:
    for table in ("_thread_to_parent", "_thread_to_parent_header"):
        if hasattr(stream, table):
            setattr(stream, table, _Owners(getattr(stream, table)))
