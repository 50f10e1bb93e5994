"""Keeps the kernel going whatever a cell makes of sys.stdout and sys.stderr.

A replacement that works lasts. One that is missing, closed or can't be flushed ends with its cell.
"""

import contextlib
import functools
import sys
from collections.abc import Iterator
from typing import Any

from ipykernel import displayhook, kernelbase, zmqshell

from .textfile import TextFile

_RECORDED_BYTES = 32 << 10  # Of each stream in each cell.


class _Guarded:
    """A stream as ipykernel sees it: the kernel's own, together with any replacement."""

    def __init__(self, own: TextFile) -> None:
        self._own, self._name = own, own.name

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own, name)

    def flush(self) -> None:
        if (current := getattr(sys, self._name, None)) is not self._own:
            with contextlib.suppress(Exception):
                current.flush()  # type: ignore[union-attr]
        self._own.flush()

    def set_parent(self, parent: Any) -> None:
        # Replacements often pass text on, and logging's handlers keep the stream that they saw.
        self._own.set_parent(parent)  # type: ignore[no-untyped-call]
        if (current := getattr(sys, self._name, None)) is not self._own:
            with contextlib.suppress(Exception):
                current.set_parent(parent)  # type: ignore[union-attr]


class _System:
    """Stands for `sys` in ipykernel, which flushes in many places where an error is fatal."""

    def __init__(self, stdout: TextFile, stderr: TextFile) -> None:
        self.stdout, self.stderr = _Guarded(stdout), _Guarded(stderr)

    def __getattr__(self, name: str) -> Any:
        return getattr(sys, name)


def _works(stream: Any) -> bool:
    if not hasattr(stream, "write") or getattr(stream, "closed", False) is True:
        return False
    if hasattr(stream, "flush"):
        stream.flush()
    return True


def _mend(stdout: TextFile, stderr: TextFile) -> None:
    for own in (stdout, stderr):
        if (current := getattr(sys, own.name, None)) is own:
            continue
        try:
            if _works(current):
                continue
        except Exception as error:  # The user should know, since text may have been lost.
            stderr.write(
                f"[Cellblock] sys.{own.name} writes to the cell again, since its replacement "
                f"could not be flushed: {type(error).__name__}: {error}\n"
            )
        setattr(sys, own.name, own)


def install(shell: Any) -> None:
    stdout, stderr = sys.stdout, sys.stderr
    if not isinstance(stdout, TextFile) or not isinstance(stderr, TextFile):
        return
    for module in (displayhook, kernelbase, zmqshell):
        vars(module)["sys"] = _System(stdout, stderr)

    def begin_cell() -> None:
        _mend(stdout, stderr)  # A thread or a widget's callback may have been at them.
        if stdout.descriptors is not None:
            stdout.descriptors.begin_cell()

    def end_cell() -> None:
        _mend(stdout, stderr)
        stdout.buffer.finish()
        stderr.buffer.finish()
        try:
            sys.__stdout__.flush()  # type: ignore[union-attr]
            sys.__stderr__.flush()  # type: ignore[union-attr]
        except (AttributeError, OSError, ValueError):
            pass

    shell.events.register("pre_execute", begin_cell)
    shell.events.register("post_execute", end_cell)
    _survive_deletion(shell)
    if hasattr(shell, "_tee"):
        _record_little(shell)


def _survive_deletion(shell: Any) -> None:
    """IPython reads sys.stdout after a cell's last statement."""
    run_code = shell.run_code

    @functools.wraps(run_code)
    async def run_statement(*args: Any, **kwargs: Any) -> Any:
        failed = await run_code(*args, **kwargs)
        vars(sys).setdefault("stdout", None)
        return failed

    shell.run_code = run_statement


def _record_little(shell: Any) -> None:
    """IPython 9 keeps all that is printed, for %notebook. That halves the speed and fills memory.

    It does so by setting a stream's `write`, which not every replacement allows.
    """
    tee = shell._tee

    @contextlib.contextmanager
    def record(channel: str) -> Iterator[None]:
        if not isinstance(getattr(sys, channel, None), TextFile):
            yield
            return
        stream = getattr(sys, channel)
        plain, left = stream.write, _RECORDED_BYTES

        def write(text: str) -> Any:
            nonlocal left
            left -= sys.getsizeof(text)
            if left >= 0:
                return recording(text)
            if stream.write is write:
                stream.write = plain
            return plain(text)

        with tee(channel):
            recording, stream.write = stream.write, write
            yield

    shell._tee = record
