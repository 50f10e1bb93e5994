"""The kernel application: ipykernel's, with defaults that suit a sandbox."""

# ipykernel's methods have no annotations.
# mypy: allow-untyped-calls

import json
from collections.abc import Callable
from typing import Any

from ipykernel.kernelapp import IPKernelApp
from jupyter_client.jsonutil import json_default
from traitlets import Type
from traitlets.config import Config

from . import tuning
from .kernel import Kernel


def _surviving_surrogates(pack: Callable[[Any], bytes]) -> Callable[[Any], bytes]:
    """A lone surrogate would cost the whole message. As a JSON escape it costs nothing."""

    def packer(value: Any) -> bytes:
        try:
            return pack(value)
        except UnicodeEncodeError:
            return json.dumps(value, default=json_default, allow_nan=False).encode()

    return packer


class App(IPKernelApp):
    kernel_class = Type[Any, Any](Kernel, klass="ipykernel.kernelbase.Kernel").tag(config=True)

    def __init__(self, **kwargs: Any) -> None:
        # The host keeps the history, and IPython starts no writer thread for this one.
        kwargs.setdefault("config", Config({"HistoryManager": {"hist_file": ":memory:"}}))
        super().__init__(**kwargs)

    def init_sockets(self) -> None:
        self.session.pack = _surviving_surrogates(self.session.pack)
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
