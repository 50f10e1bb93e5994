"""The kernel class. It only connects ipykernel's hooks to the features beside it."""

# ipykernel's methods have no annotations.
# mypy: allow-untyped-calls

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from ipykernel.ipkernel import IPythonKernel

from . import (
    breakpoints,
    cells,
    children,
    contexts,
    effects,
    escapes,
    exits,
    forked,
    formatters,
    headroom,
    identity,
    interrupts,
    magics,
    mainloop,
    masking,
    operations,
    outputs,
    redirection,
    tracebacks,
    tuning,
)
from .allocator import Allocator
from .channel import Channel
from .tracker import Tracker
from .warmup import Preloaded


@identity.named_as_stock
class Kernel(IPythonKernel):
    tracker: Tracker | None = None
    allocator: Allocator | None = None
    channel: Channel | None = None
    preloaded: Preloaded | None = None

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.shell_handlers["cellblock_request"] = functools.partial(operations.handle, self)
        for install in (
            self._install_tracker,
            cells.install,
            magics.install,
            outputs.install,
            formatters.install,
            tracebacks.install,  # Beneath headroom, which makes room for it.
            headroom.install,
            contexts.install,
            escapes.install,
            exits.install,
            breakpoints.install,
            redirection.install,
            children.install,
        ):
            try:
                install(self.shell)
            except Exception:
                self.log.warning("cellblock: running without one feature", exc_info=True)

    def _install_tracker(self, shell: Any) -> None:
        self.tracker = Tracker(shell.user_ns, shell.user_ns_hidden)

    def start(self) -> None:
        super().start()
        interrupts.install()
        mainloop.keep_running(self)
        with contextlib.suppress(AttributeError):  # A later ipykernel may be built otherwise.
            contexts.take_requests(self)
        tuning.hide_from_debugger()
        if self.channel is not None:
            self._dispatcher = tuning.Dispatcher(self, self.channel)
        if tuning.is_wanted():
            tuning.remember_cell_folder()
            with contextlib.suppress(AttributeError, OSError):  # Not glibc.
                self.allocator = Allocator()

    @property
    def kernel_info(self) -> dict[str, Any]:
        return {**super().kernel_info, "cellblock_tuning": tuning.describe()}

    async def dispatch_queue(self) -> None:
        """The one task that handles ipykernel 6's requests."""
        while True:
            try:
                await contexts.in_shell(super().dispatch_queue())  # type: ignore[misc]
            except BaseException as error:  # As when a cell cancels all tasks.
                if mainloop.is_final(self, error):
                    raise

    async def shell_main(self, subshell_id: str | None, msg: Any) -> None:
        """The task of one of ipykernel 7's requests."""
        await contexts.in_shell(super().shell_main(subshell_id, msg))

    async def dispatch_shell(self, *args: Any, **kwargs: Any) -> None:
        try:
            await super().dispatch_shell(*args, **kwargs)
        except BaseException as error:  # Such as sys.exit() in a widget's callback.
            if mainloop.is_final(self, error):
                raise
            self.log.exception("cellblock: a request ended in an error")
            if not kwargs.get("concurrent"):
                self._publish_status("idle", "shell")

    def pre_handler_hook(self) -> None:
        interrupts.begin_request()

    def post_handler_hook(self) -> None:
        interrupts.end_request()

    @contextlib.contextmanager
    def _cancel_on_sigint(self, future: Any) -> Iterator[None]:
        with super()._cancel_on_sigint(future):
            interrupts.mend_cancelling()
            yield

    async def execute_request(self, stream: Any, ident: Any, parent: Any) -> None:
        interrupts.set_mode(interrupts.Mode.POSTPONE)
        working = self.allocator.working if self.allocator else contextlib.nullcontext
        with cells.running(parent), working(), mainloop.restored():
            await super().execute_request(stream, ident, parent)

    # ipykernel reads this method's signature to choose the arguments that it passes.
    @functools.wraps(IPythonKernel.do_execute)
    async def do_execute(self, *args: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        shell: Any = self.shell
        count = shell.execution_count
        try:
            if (cell := cells.current()) and cell.describe:
                with contextlib.suppress(Exception):
                    effects.begin()
            reply = await super().do_execute(*args, **kwargs)
            interrupts.set_mode(interrupts.Mode.IGNORE)
        except BaseException as error:
            interrupts.set_mode(interrupts.Mode.IGNORE)
            if kwargs.get("store_history") and not kwargs.get("silent"):
                shell.execution_count = max(shell.execution_count, count + 1)
            reply = escapes.reply(shell, error)
        exits.end_cell(shell)
        return reply

    def finish_metadata(self, parent: Any, metadata: Any, reply_content: Any) -> Any:
        metadata = super().finish_metadata(parent, metadata, reply_content)
        cell = cells.current()
        # An aborted request gets here too, without having run.
        if cell is None or reply_content.get("status") == "aborted":
            return metadata
        report: dict[str, Any] = {}
        if self.tracker is not None:
            with contextlib.suppress(Exception, KeyboardInterrupt):
                if cell.silent:
                    self.tracker.postpone(cell.code)
                elif changes := self.tracker.changes(cell.code, cell.finished):
                    report["variables"] = changes
        if cell.describe:
            with contextlib.suppress(Exception):
                report |= effects.end()
        if cell.actions:
            report["actions"] = cell.actions
        if report:
            metadata["cellblock"] = report
        return metadata

    def _input_request(self, prompt: Any, ident: Any, parent: Any, password: bool = False) -> Any:
        if forked.in_child:  # It can't use the kernel's sockets, and would wait for ever.
            raise EOFError("a forked process has no input")
        answer = super()._input_request(prompt, ident, parent, password)
        if password and isinstance(answer, str):
            masking.hide(answer)
        return answer
