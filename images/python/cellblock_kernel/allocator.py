"""Has glibc keep freed memory for reuse, since a fresh page costs far more in gVisor.

It does so only while cells run and the kernel is far from its memory limit.
"""

import contextlib
import ctypes
import mmap
import os
import threading
import time
from collections.abc import Iterator

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGEST_SETTING = 2**31 - 1
_FRUGAL_BLOCK = 4 << 20
_WATCH_SECONDS = 0.05
_IDLE_SECONDS = 3.0


class Allocator:
    def __init__(self) -> None:
        libc = ctypes.PyDLL(None)
        self._mallopt, self._trim = libc.mallopt, libc.malloc_trim
        self._limit = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE
        self._statm = os.open("/proc/self/statm", os.O_RDONLY)
        self._keeping = False
        self._requests: set[object] = set()
        self._last_request = 0.0
        self._active = threading.Event()
        os.register_at_fork(after_in_child=lambda: self._keep(False))
        watcher = threading.Thread(target=self._watch, name="Allocator", daemon=True)
        vars(watcher).update(pydev_do_not_trace=True, is_pydev_daemon_thread=True)
        watcher.start()

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        request = object()
        try:
            self._requests.add(request)
            if not self._active.is_set():
                self._keep(self._has_room())
                self._active.set()
            yield
        finally:
            self._last_request = time.monotonic()
            self._requests.discard(request)

    def release(self) -> None:
        """Give back all freed memory."""
        self._trim(ctypes.c_size_t(0))

    def _keep(self, keeping: bool) -> None:
        # Larger blocks are mapped apart, and go back to the system when freed.
        block = self._limit // 16 if keeping else _FRUGAL_BLOCK
        spare = self._limit // 4 if keeping else 2 * _FRUGAL_BLOCK
        self._mallopt(_M_MMAP_THRESHOLD, min(block, _LARGEST_SETTING))
        self._mallopt(_M_TRIM_THRESHOLD, min(spare, _LARGEST_SETTING))
        self._keeping = keeping

    def _has_room(self) -> bool:
        try:
            pages = int(os.pread(self._statm, 256, 0).split()[1])
            return pages * mmap.PAGESIZE < self._limit // 3
        except (OSError, IndexError, ValueError):  # A cell may close any descriptor.
            return False

    def _watch(self) -> None:
        while self._active.wait():
            time.sleep(_WATCH_SECONDS)
            if not self._requests and time.monotonic() - self._last_request > _IDLE_SECONDS:
                self._keep(False)
                self.release()
                self._active.clear()
                if self._requests:
                    self._active.set()
            elif not self._has_room():
                self._keep(False)
                self.release()
            elif not self._keeping:
                self._keep(True)
