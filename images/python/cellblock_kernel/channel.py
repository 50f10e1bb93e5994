"""The direct connection to the guest: requests come on a socket, and output leaves by a ring.

A record is a count of parts, each part's length, and the parts; numbers are little-endian uint64.
The ring is shared memory, laid out as the guest's ring.go says, with a pipe for a bell.
"""

import contextlib
import mmap
import os
import socket
import struct
import threading
import time
from collections import deque
from collections.abc import Sequence

Bytes = bytes | memoryview

_READ_BYTES = 64 << 10
_WRITTEN, _TAKEN, _ASLEEP = range(3)
_DATA_AT = 64


def encode(parts: Sequence[Bytes]) -> bytes:
    return b"".join([struct.pack(f"<{len(parts) + 1}Q", len(parts), *map(len, parts)), *parts])


def take_records(unread: bytearray) -> list[list[bytes]]:
    """Remove the whole records at the start of `unread`, and return them."""
    records, start = [], 0
    with memoryview(unread) as view:
        while len(view) >= start + 8:
            (count,) = struct.unpack_from("<Q", view, start)
            at = start + 8 + 8 * count
            if len(view) < at:
                break
            lengths = struct.unpack_from(f"<{count}Q", view, start + 8)
            if len(view) < at + sum(lengths):
                break
            parts = []
            for length in lengths:
                parts.append(bytes(view[at : at + length]))
                at += length
            records.append(parts)
            start = at
    del unread[:start]
    return records


class Channel:
    def __init__(self, path: str) -> None:
        self.requests = socket.socket(socket.AF_UNIX)
        self.requests.connect(path)
        _, (self._bell, shared), _, _ = socket.recv_fds(self.requests, 1, 2)
        os.set_inheritable(self._bell, False)
        memory = memoryview(mmap.mmap(shared, 0))
        os.close(shared)
        self._words, self._ring = memory[:_DATA_AT].cast("Q"), memory[_DATA_AT:]
        self.requests.setblocking(False)
        self._unread = bytearray()
        self.in_child = False
        os.register_at_fork(after_in_child=self._leave)

        # Orders all output. It is reentrant since signal handlers and finalizers may print.
        self.lock = threading.RLock()
        self._unsent: deque[tuple[memoryview, list[int]]] = deque()  # With where each starts.
        self._fence = threading.Lock()
        self._writing = False

    def _leave(self) -> None:
        if not self.in_child:
            self.in_child = True
            self.requests.close()
            with contextlib.suppress(OSError):
                os.close(self._bell)

    def receive(self) -> list[list[bytes]]:
        """The requests that have come. It doesn't wait."""
        with contextlib.suppress(BlockingIOError):
            while True:
                data = self.requests.recv(_READ_BYTES)
                if not data:
                    raise EOFError
                self._unread += data
                if len(data) < _READ_BYTES:
                    break
        return take_records(self._unread)

    def send(self, record: bytes = b"", urgent: bool = False) -> None:
        """Write, and wait while the ring is full. After an interrupt the next call goes on."""
        with self.lock:
            if record:
                self._unsent.append((memoryview(record), []))
            if self._writing or not self._unsent:
                return
            try:
                self._writing = True
                while self._unsent:
                    self._write(*self._unsent[0])
                    self._unsent.popleft()
            finally:
                self._writing = False
            if urgent or self._words[_ASLEEP]:
                self._ring_bell()

    def _write(self, data: memoryview, start: list[int]) -> None:
        """Progress is the one word that the guest reads too, so no interrupt can tear a record."""
        words, size, pause = self._words, len(self._ring), 0.0
        if not start:
            start.append(words[_WRITTEN])
        while rest := data[words[_WRITTEN] - start[0] :]:
            written = words[_WRITTEN]
            at = written % size
            count = min(len(rest), size - at, size - (written - words[_TAKEN]))
            if count:
                self._ring[at : at + count] = rest[:count]
                with self._fence:  # Its atomic operations keep the stores and loads in order.
                    words[_WRITTEN] = written + count
                pause = 0.0
            else:
                if not pause:
                    self._ring_bell()
                pause = min(2 * pause or 0.0002, 0.02)
                time.sleep(pause)

    def _ring_bell(self) -> None:
        self._words[_ASLEEP] = 0
        os.write(self._bell, b"\0")
