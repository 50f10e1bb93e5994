"""Copies this process's memory by way of a pipe, so that a bad address is an error, not a signal.

`process_vm_readv` would do too, but the hardened profile refuses it.
"""

import ctypes
import os
import re
import struct
from collections.abc import Sequence

MAX_BYTES = 256 << 20
_PIPE_BYTES = 1 << 16
_MAX_RUNS = 1024  # IOV_MAX
# The end of a file's mapping that can be read and not run, and the file.
_MAPPING = re.compile(rb"-(\w+) r.-. \w+ \S+ \d+ +(/.*)")

# PyDLL keeps the GIL, which a busy thread would take milliseconds to give back.
_libc = ctypes.PyDLL(None)
_pipe, _writev, _read, _close = _libc.pipe2, _libc.writev, _libc.read, _libc.close
_Ends = ctypes.c_int * 2
_Buffer = ctypes.c_char * _PIPE_BYTES


class Unreadable(ValueError):
    def __init__(self, reason: str = "its memory has been freed, unmapped or cut short") -> None:
        super().__init__(f"the value cannot be read: {reason}")


def check_size(size: int, limit: int = MAX_BYTES) -> None:
    if size < 0:
        raise Unreadable
    if size > limit:
        raise Unreadable("these rows are too large, so ask for fewer")


class Reader:
    """Reads up to `limit` bytes in all. Its pipe is not kept: a cell may close any descriptor."""

    def __init__(self, limit: int = MAX_BYTES) -> None:
        self._left = limit

    def __enter__(self) -> "Reader":
        self._ends, self._buffer = _Ends(), _Buffer()
        if _pipe(self._ends, os.O_CLOEXEC | os.O_NONBLOCK):
            raise Unreadable("the kernel has too many open files")
        return self

    def __exit__(self, *_: object) -> None:
        _close(self._ends[0])
        _close(self._ends[1])

    def spend(self, size: int) -> None:
        check_size(size, self._left)
        self._left -= size

    def read(self, address: int, size: int) -> bytes:
        return self.gather([address], size)

    def gather(self, addresses: Sequence[int], size: int) -> bytes:
        """`size` bytes from each address, joined."""
        total = len(addresses) * size
        self.spend(total)
        parts, done = [], 0
        while done < total:
            first, skip = divmod(done, size)
            batch = addresses[first : first + min(_MAX_RUNS, _PIPE_BYTES // size + 1)]
            runs = [size] * (2 * len(batch))
            runs[::2] = batch
            runs[:2] = batch[0] + skip, size - skip
            try:
                vector = struct.pack(f"{len(runs)}N", *runs)
            except struct.error:
                raise Unreadable from None
            waiting = _writev(self._ends[1], vector, len(batch))
            if waiting <= 0:
                raise Unreadable
            done += waiting
            while waiting:
                count = _read(self._ends[0], self._buffer, ctypes.c_size_t(_PIPE_BYTES))
                if count <= 0:
                    raise Unreadable
                parts.append(self._buffer[:count])
                waiting -= count
        return b"".join(parts)  # type: ignore[arg-type]


def has_truncated_file() -> bool:
    """Whether some mapped file of data has become shorter than its mapping."""
    try:
        with open("/proc/self/maps", "rb") as file:
            mappings = _MAPPING.findall(file.read())
        with Reader() as reader:
            reader.gather([int(end, 16) - 1 for end, path in mappings if b".so" not in path], 1)
    except (OSError, Unreadable):
        return True
    return False
