"""Relays a browser's WebSocket to the gateway, frame for frame."""

import asyncio
from contextlib import suppress
from typing import Any, ClassVar

from jupyter_server.services.kernels.connection.base import BaseKernelWebsocketConnection
from tornado.httpclient import HTTPClientError
from tornado.websocket import WebSocketClientConnection, WebSocketClosedError, WebSocketError

from .gateway import TRY_AGAIN, dial

MAX_MESSAGE_BYTES = 128 << 20  # above the gateway's own limit, which it explains in the cell


class Connection(BaseKernelWebsocketConnection):
    """When either side closes, so does the other.

    JupyterLab then dials again under the same session_id, and gets what it missed.
    """

    _open: ClassVar[set["Connection"]] = set()
    _gateway: WebSocketClientConnection | None = None
    _relaying: asyncio.Task[None]

    @classmethod
    async def close_all(cls) -> None:
        """The server calls this too, as it exits."""
        for connection in list(cls._open):
            connection.disconnect()

    async def connect(self) -> None:
        browser: Any = self.websocket_handler
        protocols = [browser.selected_subprotocol] if browser.selected_subprotocol else None
        self._open.add(self)
        try:
            self._gateway = await dial(
                f"/api/kernels/{self.kernel_id}/channels",
                {"session_id": self.session.session},
                {"X-Cellblock-Binary": "1"},
                max_message_size=MAX_MESSAGE_BYTES,
                subprotocols=protocols,
            )
        except (OSError, HTTPClientError, WebSocketError) as error:
            self.log.warning("Kernel %s can't be reached: %s", self.kernel_id, error)
            # JupyterLab stays away after a normal close.
            browser.close(1000 if getattr(error, "code", None) == 404 else TRY_AGAIN)
            return
        if self not in self._open:  # the browser has left meanwhile
            self._gateway.close()
        self._relaying = asyncio.create_task(self._relay(self._gateway, browser))

    async def _relay(self, gateway: WebSocketClientConnection, browser: Any) -> None:
        while (frame := await gateway.read_message()) is not None:
            with suppress(WebSocketClosedError):
                await browser.write_message(frame, binary=isinstance(frame, bytes))
        browser.close(gateway.close_code or TRY_AGAIN, gateway.close_reason)

    def handle_incoming_message(self, incoming_msg: str | bytes) -> None:
        if self._gateway is not None:
            with suppress(WebSocketClosedError):
                self._gateway.write_message(incoming_msg, binary=isinstance(incoming_msg, bytes))

    def disconnect(self) -> None:
        self._open.discard(self)
        if self._gateway is not None:
            self._gateway.close()
