"""ipykernel's sys.stdout and sys.stderr, with all that Python's own have."""

# ipykernel's methods have no annotations.
# mypy: allow-untyped-calls

import codecs
import io
import os
from typing import Any, ClassVar

from ipykernel.iostream import OutStream

from . import pools
from .descriptors import NUMBERS, Descriptors, connect


class Buffer(io.BufferedIOBase):
    """Takes a stream's bytes, as UTF-8."""

    mode = "wb"

    def __init__(self, stream: "TextFile") -> None:
        self._stream, self.name = stream, stream.name
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    @property
    def raw(self) -> "Buffer":
        return self

    def write(self, data: Any) -> int:
        with memoryview(data) as view:
            if text := self._decoder.decode(view.tobytes()):
                self._stream.write(text)
            return view.nbytes

    def finish(self) -> None:
        """Give up on a character that was begun, so that it can't turn up in another cell."""
        if text := self._decoder.decode(b"", final=True):
            self._stream.write(text)

    def flush(self) -> None:
        self._stream.flush()

    def close(self) -> None:
        """It stays open: a wrapper closes it when collected, however long after its use."""

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return int(self._stream.fileno())

    def isatty(self) -> bool:
        return bool(self._stream.isatty())


class TextFile(OutStream):
    # Without the guest's help, ipykernel's own threads read the descriptors.
    descriptors: ClassVar[Descriptors | None] = None

    mode = "w"
    errors = "surrogateescape"
    line_buffering = False
    write_through = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.buffer = Buffer(self)
        pools.free_threads(self)

    def _setup_stream_redirects(self, name: str) -> None:
        if self.descriptors is None:
            super()._setup_stream_redirects(name)
            return
        self._original_stdstream_fd = NUMBERS[name]
        self._original_stdstream_copy = os.dup(NUMBERS[name])
        self.descriptors.attach(self)

    @property
    def latest_parent(self) -> Any:
        """The latest request's header, whichever cell the calling thread belongs to."""
        return getattr(self, "_parent_header_global", self.parent_header)

    def write(self, string: str) -> int:
        if self.descriptors is not None and isinstance(string, str):
            if pools.is_worker_process():
                # Its own messages would name the cell that made the pool.
                data = memoryview(encode_text(string))
                while data:
                    data = data[os.write(self.descriptors.writers[self.name], data) :]
                return len(string)
            if string != "\n":  # The end of a print.
                self.descriptors.precede_print()
        super().write(string)
        if self.line_buffering and "\n" in string:
            self.flush()
        return len(string)

    def flush(self) -> None:
        if self.descriptors is not None:
            self.descriptors.collect()
        super().flush()

    def fileno(self) -> int:
        """ipykernel's is the descriptor from before the capture, where output would be lost."""
        super().fileno()
        return NUMBERS[self.name]

    def close(self) -> None:
        """It stays open, since later cells, and all who have kept it, have no other."""

    def detach(self) -> Buffer:  # type: ignore[override]
        return self.buffer

    def reconfigure(
        self,
        *,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
        line_buffering: bool | None = None,
        write_through: bool | None = None,
    ) -> None:
        """Text reaches the cell as text, so of these only line_buffering changes what is seen."""
        io.TextIOWrapper(io.BytesIO(), encoding or "utf-8", errors, newline)  # It checks them.
        self.flush()
        self.encoding = encoding or self.encoding
        self.errors = errors or ("strict" if encoding else self.errors)
        if line_buffering is not None:
            self.line_buffering = bool(line_buffering)
        if write_through is not None:
            self.write_through = bool(write_through)


def take_output(app: Any) -> None:
    """Call it before ZeroMQ's sockets are bound. A configuration's own class stays."""
    if app.outstream_class == "ipykernel.iostream.OutStream":
        app.outstream_class = f"{__name__}.TextFile"
        if app.capture_fd_output:
            TextFile.descriptors = connect(app)


def encode_text(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return text.encode(errors="replace")
