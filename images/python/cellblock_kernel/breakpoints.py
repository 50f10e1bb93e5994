"""Has breakpoint() prompt as it does in a terminal, and pdb end at once where nobody can answer."""

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from IPython.core.debugger import InterruptiblePdb
from IPython.core.error import StdinNotImplementedError

_NOBODY = "nobody can answer the debugger's prompt. Send its commands as the cell's inputs."


class _Hook:
    """Importing debugpy takes over breakpoint(), which then does nothing without a client."""

    def __init__(self, debugpys: Callable[..., Any]) -> None:
        self._debugpys = debugpys

    # As a property it leaves no frame, which a debugger would take for the caller's.
    @property
    def __call__(self) -> Callable[..., Any]:
        debugpy = sys.modules.get("debugpy")
        if not os.environ.get("PYTHONBREAKPOINT") and debugpy and debugpy.is_client_connected():
            return self._debugpys
        return sys.__breakpointhook__


class NoDebuggerInput(StdinNotImplementedError):
    def _render_traceback_(self) -> list[str]:
        """The frames are pdb's, and it has printed where it stopped."""
        return [f"{type(self).__name__}: {self}"]


def install(shell: Any) -> None:
    if sys.breakpointhook is not sys.__breakpointhook__:
        sys.breakpointhook = _Hook(sys.breakpointhook)
    prompt_stock: Any = InterruptiblePdb.cmdloop
    debug_stock = shell.debugger

    @functools.wraps(prompt_stock)
    def prompt(*args: Any, **kwargs: Any) -> Any:
        try:
            return prompt_stock(*args, **kwargs)
        except StdinNotImplementedError:
            raise NoDebuggerInput(f"The cell was stopped, since {_NOBODY}") from None

    @functools.wraps(debug_stock)
    def debug(*args: Any, **kwargs: Any) -> None:
        # With %pdb it is called while the cell's error is shown, and must not replace that.
        if shell.call_pdb and sys.exc_info()[1] and not shell.kernel._allow_stdin:
            print(f"%pdb was skipped, since {_NOBODY}", file=sys.stderr)
        else:
            debug_stock(*args, **kwargs)

    InterruptiblePdb.cmdloop, shell.debugger = prompt, debug  # type: ignore[method-assign]
