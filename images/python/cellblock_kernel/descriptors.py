"""Places what C code and child processes write to descriptors 1 and 2 among the kernel's messages.

The guest reads the pipes, since a thread here would need the GIL that the writer may hold. It
holds the text and sets a bell, until a mark tells it where the text belongs. See descriptors.go.
"""

import contextlib
import ctypes
import json
import os
import select
import socket
import threading
import time
from typing import Any

from . import forked

MARK = "cellblock_mark"
NUMBERS = {"stdout": 1, "stderr": 2}

_GATHER_SECONDS = 0.05
# Only order depends on the answer: a later write could get ahead of a later print.
_ANSWER_MILLISECONDS = 1000
# A mark is a round trip. After this many in a cell, a print waits for one only if the last is
# some of its own durations ago, so that code that mixes both kinds of output isn't slowed much.
_FREE_MARKS = 200
_REST_FACTOR = 4


def connect(app: Any) -> "Descriptors | None":
    """Take up the guest's offer. It stands only until ZeroMQ's sockets are bound."""
    try:
        with open(app.abs_connection_file, "rb") as file, socket.socket(socket.AF_UNIX) as guest:
            guest.connect(json.load(file)["cellblock_descriptors"])
            return Descriptors(*socket.recv_fds(guest, 1, 6)[1])
    except (OSError, KeyError, ValueError, TypeError):
        return None


class Descriptors:
    def __init__(
        self, out: int, err: int, out_reader: int, err_reader: int, bell: int, answer: int
    ) -> None:
        for descriptor in (out, err, out_reader, err_reader, bell, answer):
            os.set_inheritable(descriptor, False)
        self.writers = {"stdout": out, "stderr": err}
        self.lock = threading.RLock()
        self._bell, self._answer = bell, answer
        self._streams: list[Any] = []
        self._broken: set[int] = set()
        self._is_marking = False
        self._marks, self._rested_at = 0, 0.0

        # The guest sets the bell before it empties a pipe, so in this order no text is missed.
        self._signs, self._answers = select.poll(), select.poll()
        for descriptor in (out_reader, err_reader, bell):
            self._signs.register(descriptor, select.POLLIN)
        self._answers.register(answer, select.POLLIN)

        self._c_stdout = ctypes.c_void_p.in_dll(ctypes.CDLL(None), "stdout")
        self._c_pending, self._c_flush = ctypes.PyDLL(None)["__fpending"], ctypes.CDLL(None).fflush

    def attach(self, stream: Any) -> None:
        """Point the stream's descriptor at the guest."""
        os.dup2(self.writers[stream.name], NUMBERS[stream.name])
        self._signs.register(NUMBERS[stream.name], 0)  # Only to hear that it is broken.
        self._streams.append(stream)
        if len(self._streams) == len(NUMBERS):
            watcher = threading.Thread(target=self._watch, name="Descriptors", daemon=True)
            # A debugger must not stop a thread that can hold the lock.
            vars(watcher).update(pydev_do_not_trace=True)
            watcher.start()

    def is_buffered(self) -> bool:
        """Whether C's stdout holds text. Asking takes no system call."""
        return bool(self._c_pending(self._c_stdout))

    def precede_print(self) -> None:
        """What C or a child has written comes first."""
        if self._marks < _FREE_MARKS or time.monotonic() > self._rested_at:
            self.collect()

    def collect(self) -> None:
        """Send what has been printed, and then what has been written, if anything has."""
        if forked.in_child or not self._streams:
            return
        publisher = self._streams[0].pub_thread
        if publisher.thread.ident == threading.get_ident():  # The mark may need that thread.
            return
        if self.is_buffered():
            self._c_flush(self._c_stdout)
        with self.lock:
            if self._is_marking:
                return
            try:
                self._is_marking = True
                signs = self._signs.poll(0)
                if signs and self._has_text(signs) and publisher.thread.is_alive():
                    self._mark(publisher)
            finally:
                self._is_marking = False

    def _has_text(self, signs: list[tuple[int, int]]) -> bool:
        self._broken.update(number for number, _ in signs if number in NUMBERS.values())
        return any(events & select.POLLIN for _, events in signs)

    def _mark(self, publisher: Any) -> None:
        began = time.monotonic()
        for stream in self._streams:
            stream.flush()
        with contextlib.suppress(BlockingIOError):
            os.read(self._answer, 8)  # That of the last mark.
        stream.session.send(publisher, MARK, parent=stream.latest_parent)
        self._answers.poll(_ANSWER_MILLISECONDS)
        self._marks, now = self._marks + 1, time.monotonic()
        self._rested_at = now + _REST_FACTOR * (now - began)

    def _watch(self) -> None:
        bell = select.poll()
        bell.register(self._bell, select.POLLIN)
        while bell.poll()[0][1] == select.POLLIN:
            time.sleep(_GATHER_SECONDS)
            self.collect()

    def begin_cell(self) -> None:
        """Take back a descriptor that was left closed, or on a pipe that nobody reads."""
        self._marks = 0
        while self._broken:
            number, again = self._broken.pop(), select.poll()
            again.register(number, 0)
            if again.poll(0):
                os.dup2(self.writers["stdout" if number == 1 else "stderr"], number)
