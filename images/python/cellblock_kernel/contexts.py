"""Runs all of a shell's cells in one contextvars.Context, as the lines of a script would be.

ipykernel gives a cell that awaits a task, and so a copy of the context, which is then dropped.
"""

import functools
import inspect
import threading
import types
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextvars import Context, copy_context
from typing import Any

_shell = threading.local()  # Each subshell has a thread.


def _is_entered(context: Context) -> bool:
    try:
        context.run(int)
    except RuntimeError:
        return True
    return False


@types.coroutine
def _within(context: Context, work: Coroutine[Any, Any, Any]) -> Generator[Any, Any, Any]:
    advance: Callable[[Any], Any] = work.send
    value = None
    while True:
        # It is entered when a cell runs the event loop itself, as with nest_asyncio.
        here = context.copy() if _is_entered(context) else context
        try:
            awaited = here.run(advance, value)
        except StopIteration as end:
            return end.value
        try:
            advance, value = work.send, (yield awaited)
        except BaseException as error:
            advance, value = work.throw, error


def in_shell(work: Coroutine[Any, Any, Any]) -> Awaitable[Any]:
    """Run `work` in the context of this thread's shell, whichever task awaits it."""
    if not hasattr(_shell, "context"):
        _shell.context = copy_context()
    return _within(_shell.context, work)


def take_requests(kernel: Any) -> None:
    """Replace ipykernel 7's own shared context, which loses a request while it is entered."""
    if thread := getattr(kernel, "shell_channel_thread", None):
        handle = functools.partial(kernel.shell_main, None)
        thread.manager._shell_channel_to_main.on_recv(kernel.io_loop, handle)


def install(shell: Any) -> None:
    run_stock = shell.run_cell_async

    @functools.wraps(run_stock)
    async def run_cell(*args: Any, **kwargs: Any) -> Any:
        context, work = getattr(_shell, "context", None), run_stock(*args, **kwargs)
        return await (work if context is None or _is_entered(context) else _within(context, work))

    # ipykernel asks for it before each cell.
    vars(run_cell)["__signature__"] = inspect.signature(run_stock)
    shell.run_cell_async = run_cell
