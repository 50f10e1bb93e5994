"""The kernel application: ipykernel's, with defaults that suit a sandbox."""

# ipykernel's methods have no annotations.
# mypy: allow-untyped-calls

from typing import Any

from ipykernel.kernelapp import IPKernelApp
from traitlets import Type
from traitlets.config import Config

from . import tuning
from .kernel import Kernel


class App(IPKernelApp):
    kernel_class = Type[Any, Any](Kernel, klass="ipykernel.kernelbase.Kernel").tag(config=True)

    def __init__(self, **kwargs: Any) -> None:
        # The host keeps the history, and IPython starts no writer thread for this one.
        kwargs.setdefault("config", Config({"HistoryManager": {"hist_file": ":memory:"}}))
        super().__init__(**kwargs)

    def init_sockets(self) -> None:
        self._channel = tuning.connect(self)
        super().init_sockets()
        if self._channel is not None:
            tuning.take_output(self, self._channel)

    def init_kernel(self) -> None:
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
