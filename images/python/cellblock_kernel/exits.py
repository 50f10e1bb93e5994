"""exit() and quit(), and the ends of a cell that the process must not outlive."""

# IPython's methods have no annotations.
# mypy: allow-untyped-calls

import builtins
import contextlib
import os
import sys
import warnings
from typing import Any

from IPython.core.autocall import ZMQExitAutocall

from . import cells, forked


class _Exit(ZMQExitAutocall):
    """Stop the cell, as sys.exit() does. In a notebook, a bare exit() restarts the kernel."""

    def __call__(self, code: Any = None, *, keep_kernel: bool | None = None) -> None:  # type: ignore[override]
        cell = cells.current()
        is_jupyters = code is None and cell is not None and not cell.is_submitted
        if keep_kernel is None and (forked.in_child or not is_jupyters):
            sys.exit(code)
        super().__call__(bool(keep_kernel))


def install(shell: Any) -> None:
    shell.exiter = _Exit(shell)  # %reset binds it again.
    for name in ("exit", "quit"):
        shell.user_ns[name] = shell.user_ns_hidden[name] = shell.exiter
        # IPython hides these from scripts and modules, and Python's own would close stdin.
        shell.builtin_trap.auto_builtins.pop(name, None)
        setattr(builtins, name, sys.exit)
    warnings.filterwarnings("ignore", "To exit: use 'exit'", UserWarning, "IPython")


def is_leaving(shell: Any) -> bool:
    return forked.in_child or bool(shell.exit_now)


def end_cell(shell: Any) -> None:
    """Leave without a reply, where a reply would be false."""
    if forked.in_child:  # It would go on as a second kernel, on the first one's sockets.
        _flush()
        os._exit(_status(shell.last_execution_result))
    if shell.exit_now and (cell := cells.current()) and cell.is_submitted:
        _flush()
        raise SystemExit  # The host then tells the caller that the variables are gone.


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()


def _status(result: Any) -> int:
    error = getattr(result, "error_in_exec", None)
    code = error.code if isinstance(error, SystemExit) else error
    return code & 0xFF if isinstance(code, int) else int(code is not None)
