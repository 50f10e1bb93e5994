"""sys.stdout and sys.stderr of a tuned kernel. A flush involves no other thread."""

# ipykernel's methods have no annotations.
# mypy: allow-untyped-calls

import codecs
import contextlib
import os
import select
import threading
from collections import deque
from time import monotonic
from typing import TYPE_CHECKING, Any, ClassVar

from ipykernel.iostream import OutStream

if TYPE_CHECKING:
    from .direct import Direct

_PIECE_CHARACTERS = 256 << 10
_PIPE_BYTES = 1 << 20
_QUEUED_WRITES = 8192
# No subprocess runs between writes as close as this, so they are spared a system call.
_BURST_SECONDS = 0.0005


class Stream(OutStream):
    """In a forked child it is ipykernel's stream, which reaches the parent over loopback."""

    direct: ClassVar["Direct"]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._channel = self.direct.channel
        self._queued: deque[tuple[dict[str, Any], str]] = deque()  # Texts, with their parents.
        self._characters = 0
        self._last_write = 0.0
        self._timer_due = 0.0  # Unlike a flag, it can't stick after a stall or an interrupt.
        self._undecoded = b""
        self._descriptor: select.poll | None = None  # Polled under the channel's lock.
        super().__init__(*args, **kwargs)
        self.direct.streams.append(self)

    def write(self, string: str) -> int | None:  # type: ignore[override]
        if self._channel.in_child or self.pub_thread is None or not isinstance(string, str):
            return super().write(string)
        if self.echo is not None:
            self.echo.write(string)
        if (now := monotonic()) - self._last_write > _BURST_SECONDS:
            self.take_descriptor_output()  # What C or a subprocess wrote comes first.
            now = monotonic()
        self._last_write = now
        self._queued.append((self.parent_header, string))
        self._characters += len(string)
        if self._characters > _PIECE_CHARACTERS or len(self._queued) > _QUEUED_WRITES:
            self.flush()
        elif monotonic() >= self._timer_due:
            self._set_timer()
        return len(string)

    def _set_timer(self) -> None:
        self._timer_due = monotonic() + self.flush_interval
        self.pub_thread.schedule(lambda: self._io_loop.call_later(self.flush_interval, self._ring))

    def _ring(self) -> None:
        self._timer_due = 0.0
        self.flush()
        self._channel.send()  # The rest of a write that was interrupted.

    def flush(self) -> None:
        if self._channel.in_child:
            super().flush()
        elif self._queued:
            with self._channel.lock:
                self._characters = 0
                texts: dict[int, tuple[dict[str, Any], list[str]]] = {}
                queued, latest = self._queued, object()
                for _ in range(len(queued)):
                    if not queued:  # A signal handler has flushed meanwhile.
                        break
                    parent, text = queued.popleft()
                    if parent is not latest:
                        latest, pieces = texts.setdefault(id(parent), (parent, []))
                    pieces.append(text)
                for parent, pieces in texts.values():
                    text = "".join(pieces)
                    for at in range(0, len(text), _PIECE_CHARACTERS):
                        self.direct.send_text(self.name, text[at : at + _PIECE_CHARACTERS], parent)

    def take_descriptor_output(self) -> None:
        """Queue what was written to the file descriptor, without waiting for its watcher."""
        with self._channel.lock:
            if self._descriptor is None or not (events := self._descriptor.poll(0)):
                return
            descriptor, event = events[0]
            data = os.read(descriptor, _PIPE_BYTES) if event & select.POLLIN else b""
            if not data or not self._should_watch:
                self._descriptor = None
                return
            undecoded = self._undecoded + data
            text, used = codecs.utf_8_decode(undecoded, "replace", False)
            self._undecoded = undecoded[used:]
            self._queued.append((self.parent_header, text))
            self._characters += len(text)
            with contextlib.suppress(OSError):
                os.write(self._original_stdstream_copy, data)  # For the report of a crash.

    def _watch_pipe_fd(self) -> None:
        # A debugger must not stop a thread that can hold the lock.
        vars(threading.current_thread()).update(pydev_do_not_trace=True)
        assert self._fid is not None
        waiting, glancing = select.poll(), select.poll()
        for poller in (waiting, glancing, self.direct.descriptors):
            poller.register(self._fid, select.POLLIN)
        self._descriptor = glancing
        while self._descriptor is not None:
            waiting.poll()
            self.take_descriptor_output()
            if self._characters > _PIECE_CHARACTERS:
                self.flush()
            elif self._queued and monotonic() >= self._timer_due:
                self._set_timer()
