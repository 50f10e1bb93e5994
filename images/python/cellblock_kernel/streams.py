"""sys.stdout and sys.stderr of a tuned kernel. A flush involves no other thread."""

# ipykernel's methods have no annotations.
# mypy: allow-untyped-calls

from collections import deque
from time import monotonic
from typing import TYPE_CHECKING, Any, ClassVar

from .textfile import TextFile

if TYPE_CHECKING:
    from .direct import Direct

_PIECE_CHARACTERS = 256 << 10
_QUEUED_WRITES = 8192
# No subprocess runs between writes as close as this, so they are spared a system call.
_BURST_SECONDS = 0.0005
# C code can, so this many of them look into its buffer.
_WARY_WRITES = 32


class Stream(TextFile):
    """In a forked child it is an untuned stream, which reaches the parent over loopback."""

    direct: ClassVar["Direct"]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._channel = self.direct.channel
        self._queued: deque[tuple[dict[str, Any], str]] = deque()  # Texts, with their parents.
        self._characters = 0
        self._last_write = 0.0
        self._timer_due = 0.0  # Unlike a flag, it can't stick after a stall or an interrupt.
        self._wary_writes = 0
        super().__init__(*args, **kwargs)
        self.direct.streams.append(self)

    def write(self, string: str) -> int:
        if self._channel.in_child or not isinstance(string, str):
            return super().write(string)
        if self.echo is not None:
            self.echo.write(string)
        if (now := monotonic()) - self._last_write > _BURST_SECONDS:
            if self.descriptors is not None:
                self.descriptors.precede_print()
                now, self._wary_writes = monotonic(), _WARY_WRITES
        elif self._wary_writes > 0 and self.descriptors is not None:
            self._wary_writes -= 1
            if self.descriptors.is_buffered():
                self.descriptors.precede_print()
        self._last_write = now
        self._queued.append((self.parent_header, string))
        self._characters += len(string)
        if (
            self._characters > _PIECE_CHARACTERS
            or len(self._queued) > _QUEUED_WRITES
            or (self.line_buffering and "\n" in string)
        ):
            self.flush()
        elif now >= self._timer_due:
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
