"""The kernel application: ipykernel's, with defaults that suit a sandbox."""

# ipykernel's methods have no annotations.
# mypy: allow-untyped-calls

import json
import sys
from collections.abc import Callable
from typing import Any

from ipykernel.kernelapp import IPKernelApp
from jupyter_client.jsonutil import json_default
from traitlets import Type
from traitlets.config import Config

from . import children, identity, textfile, tuning
from .kernel import Kernel


def _surviving_surrogates(pack: Callable[[Any], bytes]) -> Callable[[Any], bytes]:
    """A lone surrogate would cost the whole message. As a JSON escape it costs nothing."""

    def packer(value: Any) -> bytes:
        try:
            return pack(value)
        except UnicodeEncodeError:
            return json.dumps(value, default=json_default, allow_nan=False).encode()

    return packer


@identity.named_as_stock
class App(IPKernelApp):
    kernel_class = Type[Any, Any](Kernel, klass="ipykernel.kernelbase.Kernel").tag(config=True)

    def __init__(self, **kwargs: Any) -> None:
        # The host keeps the history, and IPython starts no writer thread for this one.
        kwargs.setdefault("config", Config({"HistoryManager": {"hist_file": ":memory:"}}))
        super().__init__(**kwargs)

    def initialize(self, argv: list[str] | None = None) -> None:
        super().initialize(identity.take_arguments() if argv is None else argv)

    def init_sockets(self) -> None:
        self.session.pack = _surviving_surrogates(self.session.pack)
        self._channel = tuning.connect(self)
        textfile.take_output(self)
        super().init_sockets()
        if self._channel is not None:
            tuning.take_output(self, self._channel)

    def init_io(self) -> None:
        super().init_io()
        if type(sys.stdout).__module__.startswith(f"{__package__}."):
            identity.named_as_stock(type(sys.stdout))

    def init_kernel(self) -> None:
        identity.name_parent()
        if not issubclass(chosen := self.kernel_class, Kernel):  # A config file names another.
            is_stock = issubclass(Kernel, chosen)
            self.kernel_class = Kernel if is_stock else type("Configured", (chosen, Kernel), {})
        with children.own_environment():
            super().init_kernel()
        self.kernel.channel = self._channel

    def init_iopub(self, context: Any) -> None:
        # ZeroMQ drops what is past the mark without a word; 0 is no mark. The guest always
        # drains, and the sandbox's memory limit bounds the queue. It is set on the context
        # because a socket's mark must be there before it is bound.
        context.sndhwm = 0
        try:
            super().init_iopub(context)
        finally:
            del context.sndhwm
