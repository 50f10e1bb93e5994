"""The direct connection to the guest: requests come on a socket, and all else leaves on a pipe.

A record is a count of parts, each part's length, and the parts; numbers are little-endian uint64.
"""

import contextlib
import os
import socket
import struct
import threading
from collections import deque
from collections.abc import Sequence

Bytes = bytes | memoryview

_READ_BYTES = 64 << 10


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
        _, (self._pipe,), _, _ = socket.recv_fds(self.requests, 1, 1)
        os.set_inheritable(self._pipe, False)
        self.requests.setblocking(False)
        self._unread = bytearray()
        self.in_child = False
        os.register_at_fork(after_in_child=self._leave)

        # Orders all output. It is reentrant since signal handlers and finalizers may print.
        self.lock = threading.RLock()
        self._held = b""
        self._unsent: deque[tuple[memoryview, list[int]]] = deque()  # With what each write took.
        self._writing = False

    def _leave(self) -> None:
        if not self.in_child:
            self.in_child = True
            self.requests.close()
            with contextlib.suppress(OSError):
                os.close(self._pipe)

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

    def hold(self, record: bytes) -> None:
        """Keep a record for the next write, which must be about to happen."""
        with self.lock:
            self._held += record

    def send(self, record: bytes = b"") -> None:
        """Write, and wait while the pipe is full. After an interrupt the next call goes on."""
        with self.lock:
            if record or self._held:
                entry: tuple[memoryview, list[int]] = (memoryview(self._held + record), [])
                self._held = b""
                self._unsent.append(entry)
            if self._writing:
                return
            try:
                self._writing = True
                while self._unsent:
                    data, counts = self._unsent[0]
                    if rest := data[sum(counts) :]:
                        # One call into C writes and counts, so no interrupt comes between.
                        counts.extend(map(os.write, (self._pipe,), (rest,)))
                    else:
                        self._unsent.popleft()
            finally:
                self._writing = False
