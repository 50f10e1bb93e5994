"""Makes an error that escapes IPython the cell's error. ipykernel would send no reply."""

import contextlib
import functools
import traceback
from typing import Any


def install(shell: Any) -> None:
    should_run_async = shell.should_run_async

    @functools.wraps(should_run_async)
    def compiles_as_async(*args: Any, **kwargs: Any) -> Any:
        try:
            return should_run_async(*args, **kwargs)
        except Exception:  # IPython meets it again when it compiles the cell, and shows it.
            return False

    shell.should_run_async = compiles_as_async


def reply(shell: Any, error: BaseException) -> dict[str, Any]:
    """Show the error that is being handled, and return an execute_reply's content."""
    evalue = ""
    with contextlib.suppress(Exception):
        evalue = str(error)
    lines = "".join(traceback.format_exception(error)).splitlines()
    # Not through IPython's formatter, which may be what failed.
    content = {"ename": type(error).__name__, "evalue": evalue, "traceback": lines}
    shell.kernel.send_response(shell.kernel.iopub_socket, "error", content, channel="shell")
    payload = shell.payload_manager.read_payload()
    shell.payload_manager.clear_payload()
    return content | {
        "status": "error",
        "execution_count": shell.execution_count - 1,
        "user_expressions": {},
        "payload": payload,
    }
