"""Puts a kernel on the direct connection, if the guest offers it and ipykernel is a known one."""

import asyncio
import functools
import inspect
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import ipykernel
import zmq

from .channel import Channel, encode
from .direct import Direct, Request
from .streams import Stream

_VERSION = tuple(vars(ipykernel)["version_info"][:2])
_why_off = ""


def is_wanted() -> bool:
    value = os.environ.get("CELLBLOCK_TUNING", "").strip().lower()
    return value not in ("off", "0", "false", "no")


def describe() -> dict[str, object]:
    """For the session's description."""
    return {"on": not _why_off, "reason": _why_off}


def _obstacle(app: Any) -> str:
    if not is_wanted():
        return "CELLBLOCK_TUNING is off"
    known = json.loads(Path(__file__).with_name("tuned_versions.json").read_bytes())
    if (release := "{}.{}".format(*_VERSION)) not in known:
        return f"ipykernel {release} is not one of {', '.join(known)}"
    if app.outstream_class != "ipykernel.iostream.OutStream" or app.trio_loop:
        return "the kernel's configuration sets outstream_class or trio_loop"
    return ""


def connect(app: Any) -> Channel | None:
    """Take up the guest's offer. It stands only until ZeroMQ's sockets are bound."""
    global _why_off
    if not (_why_off := _obstacle(app)):
        try:
            with open(app.abs_connection_file, "rb") as file:
                return Channel(json.load(file)["cellblock_socket"])
        except (OSError, KeyError, ValueError) as error:
            _why_off = f"the direct connection failed: {error!r}"
    return None


def take_output(app: Any, channel: Channel) -> None:
    Stream.direct = Direct(app, channel)
    app.outstream_class = f"{Stream.__module__}.{Stream.__name__}"


class Dispatcher:
    """Feeds the main shell from the main thread's own event loop."""

    def __init__(self, kernel: Any, channel: Channel) -> None:
        global _why_off
        self._kernel, self._channel = kernel, channel
        self._loop = kernel.io_loop.asyncio_loop
        self._tasks: set[asyncio.Future[Any]] = set()
        kernel._execute_sleep = 0  # It lets output overtake the reply; here they share a ring.
        # Otherwise each request makes debug records, at a system call each, for no handler.
        kernel.log.setLevel(min((handler.level for handler in kernel.log.handlers), default=0))
        try:
            if _VERSION[0] == 6:
                self._fit_version_6()
            else:
                self._fit_version_7()
        except AttributeError as error:
            _why_off = f"this build of ipykernel differs from its release: {error}"
            self._use_zeromq()
            return
        # A GUI's event loop watches ZeroMQ's socket to know when to yield.
        kernel.observe(lambda change: self._use_zeromq(), "eventloop")
        if kernel.eventloop is not None:
            self._use_zeromq()
        self._loop.add_reader(channel.requests.fileno(), self._read)

    def _use_zeromq(self) -> None:
        """Have the guest send requests the stock way from now on."""
        self._channel.send(encode([b"zeromq"]), urgent=True)

    def _read(self) -> None:
        try:
            for parts in self._channel.receive():
                self._dispatch(Request(parts))
        except EOFError:
            self._loop.remove_reader(self._channel.requests.fileno())

    def _dispatch(self, parts: list[Any]) -> None:
        if inspect.isawaitable(handling := self._handle(parts)):
            task = asyncio.ensure_future(handling, loop=self._loop)
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    def _fit_version_6(self) -> None:
        stream = self._kernel.shell_stream
        self._handle, flush_stock = stream._recv_callback, stream.flush

        def flush(flag: int = zmq.POLLIN | zmq.POLLOUT, limit: int | None = None) -> Any:
            if flag & zmq.POLLIN:
                self._read()  # As before the queue is aborted.
            elif not stream.sending():
                return 0
            return flush_stock(flag, limit)

        async def leave_control_alone() -> None:
            """The stock method wakes the control thread, and nothing waits for the outcome."""

        stream.flush = flush
        self._kernel._flush_control_queue = leave_control_alone

    def _fit_version_7(self) -> None:
        kernel = self._kernel
        pair = kernel.shell_channel_thread.manager._shell_channel_to_main
        self._handle = pair.to_stream._recv_callback
        abort_stock = kernel._abort_queues
        create_stock = kernel.control_handlers["create_subshell_request"]

        def abort_queues(subshell_id: str | None = None) -> None:
            if not kernel.get_parent("shell").get("direct"):
                abort_stock(subshell_id)
                return
            kernel._aborting = True
            self._read()
            self._dispatch([zmq.Frame(b"stop aborting")])

        def create_subshell(*args: Any) -> Any:
            # Any comm message may now belong to a subshell, which only the stock router knows.
            self._use_zeromq()
            return create_stock(*args)

        kernel._abort_queues = abort_queues
        kernel.control_handlers["create_subshell_request"] = create_subshell


def remember_cell_folder() -> None:
    """Spare each cell the system call for the process id, which is in its file's name."""
    compiler: Any = sys.modules.get("ipykernel.compiler")
    if (find := getattr(compiler, "get_tmp_directory", None)) is not None:
        beneath = functools.lru_cache(1)(lambda temporary: find())
        compiler.get_tmp_directory = lambda: beneath(tempfile.gettempdir())


def hide_from_debugger() -> None:
    """Keep the debugger from stepping into this package, where it could stop under a lock."""
    files = sys.modules.get("_pydevd_bundle.pydevd_dont_trace_files")
    if files is not None and hasattr(files, "DONT_TRACE_DIRS"):
        files.DONT_TRACE_DIRS[__package__] = files.PYDEV_FILE
