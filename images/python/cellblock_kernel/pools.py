"""A pool's workers serve whichever cell has work, so their output goes to the latest one.

Other threads and forked children stay with the cell that ipykernel gives them.
"""

import sys
import threading
from typing import Any

from . import forked

_POOLS = {
    "concurrent.futures.process",
    "concurrent.futures.thread",
    "logging.handlers",
    "multiprocessing.pool",
}


def _is_worker(worker: object) -> bool:
    return getattr(getattr(worker, "_target", None), "__module__", None) in _POOLS


def is_worker_process() -> bool:
    process = forked.in_child and sys.modules.get("multiprocessing.process")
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
