"""JupyterLab's terminals, as shells in a sandbox that has the workspace.

They share one session. It is kept from one start to the next, with its home folder.
"""

import asyncio
import codecs
import itertools
import json
import logging
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any

from jupyter_core.utils import ensure_async
from jupyter_server.auth.decorator import authorized, ws_authenticated
from jupyter_server.base.handlers import APIHandler, JupyterHandler
from jupyter_server.base.websocket import WebSocketMixin
from tornado.httpclient import HTTPClientError
from tornado.web import HTTPError, authenticated
from tornado.websocket import (
    WebSocketClientConnection,
    WebSocketClosedError,
    WebSocketError,
    WebSocketHandler,
)

from .gateway import TRY_AGAIN, Model, call, dial, kernel_env

LABEL = "jupyterlab-terminals"
LET_GO = 4000  # a normal close would hang up on the shell
KEYS_STEP = 64 << 10  # characters; the gateway takes 1 MiB at once


@dataclass
class Terminal:
    name: str
    session: str
    command: str
    last_activity: datetime

    def model(self) -> Model:
        return {"name": self.name, "last_activity": f"{self.last_activity:%Y-%m-%dT%H:%M:%S.%fZ}"}


class Terminals:
    def __init__(self, log: logging.Logger) -> None:
        self._log = log
        self._starting = asyncio.Lock()
        self.by_name: dict[str, Terminal] = {}
        self.session: str | None = None

    @staticmethod
    async def all_sessions() -> list[Model]:
        """Those that hold terminals, of any JupyterLab."""
        return list((await call("GET", "/v1/sessions", query=f"label={LABEL}"))["sessions"])

    async def _find_session(self) -> str:
        env = kernel_env()
        wanted: Model = {
            "workspace": env["KERNEL_WORKSPACE"],
            "profile": env.get("KERNEL_PROFILE", "").strip(),
            "data_sets": sorted(env.get("KERNEL_DATA_SETS", "").replace(",", " ").split()),
        }
        if env.get("KERNEL_SUDO", "").strip().lower() in ("1", "t", "true"):
            wanted["sudo"] = True
        labels = {LABEL: json.dumps(wanted)}
        session = next((s for s in await self.all_sessions() if s["labels"] == labels), None)
        if session is None:
            session = await call("POST", "/v1/sessions", wanted | {"labels": labels, "env": env})
        elif session["state"] == "dead":
            await call("POST", f"/v1/sessions/{session['id']}/restart")
        return str(session["id"])

    async def start(self, name: str | None, folder: str) -> Terminal:
        async with self._starting:
            if name in self.by_name:
                return self.by_name[name]
            self.session = await self._find_session()
            try:
                command = await self._start_shell(self.session, folder)
            except HTTPError:  # the folder may be gone, or be one of this machine's
                command = await self._start_shell(self.session, "")
            name = name or next(n for n in map(str, itertools.count(1)) if n not in self.by_name)
            self.by_name[name] = Terminal(name, self.session, command, datetime.now(timezone.utc))
            return self.by_name[name]

    @staticmethod
    async def _start_shell(session: str, folder: str) -> str:
        try:
            socket = await dial(f"/v1/sessions/{session}/terminal", {"cwd": folder})
        except (OSError, HTTPClientError, WebSocketError) as error:
            raise HTTPError(502, f"The sandbox could not start a shell: {error}") from None
        start = await socket.read_message()
        socket.close(LET_GO)
        if start is None:
            raise HTTPError(502, "The sandbox ended before its shell began.")
        while await socket.read_message() is not None:  # until then the socket stays open
            pass
        return str(json.loads(start)["id"])

    def get(self, name: str) -> Terminal:
        if name not in self.by_name:
            raise HTTPError(404, f"There is no terminal {name!r}")
        return self.by_name[name]

    def forget(self, terminal: Terminal) -> None:
        if self.by_name.get(terminal.name) is terminal:
            del self.by_name[terminal.name]

    async def end(self, terminal: Terminal) -> None:
        self.forget(terminal)
        path = f"/v1/sessions/{terminal.session}/commands/{terminal.command}"
        try:
            # The shell passes a hang-up on to its jobs, and saves its history.
            with suppress(HTTPError, asyncio.TimeoutError):
                await call("POST", f"{path}/signal", {"signal": "SIGHUP"})
                ended = call("GET", f"{path}/output", query="wait=true&max_output_bytes=0")
                await asyncio.wait_for(ended, 2)
            await call("DELETE", path)
        except HTTPError as error:
            if error.status_code != 404:
                self._log.warning("Terminal %s could not be ended: %s", terminal.name, error)

    async def end_all(self) -> None:
        await asyncio.gather(*map(self.end, list(self.by_name.values())))


class _Handler(JupyterHandler):
    auth_resource = "terminals"

    @property
    def terminals(self) -> Terminals:
        kernels: Any = self.kernel_manager
        terminals: Terminals = kernels.terminals
        return terminals


class RootHandler(_Handler, APIHandler):
    @authenticated
    @authorized
    async def get(self) -> None:
        await self.finish(json.dumps([t.model() for t in self.terminals.by_name.values()]))

    @authenticated
    @authorized
    async def post(self) -> None:
        body = self.get_json_body() or {}
        name = str(body.get("name") or "")
        if name and not (name.isascii() and name.replace("_", "a").isalnum()):
            raise HTTPError(400, "A terminal's name has only letters, digits and '_'.")
        terminal = await self.terminals.start(name, str(body.get("cwd") or ""))
        await self.finish(terminal.model())


class TerminalHandler(_Handler, APIHandler):
    @authenticated
    @authorized
    async def get(self, name: str) -> None:
        await self.finish(self.terminals.get(name).model())

    @authenticated
    @authorized
    async def delete(self, name: str) -> None:
        await self.terminals.end(self.terminals.get(name))
        self.set_status(204)
        await self.finish()


class SocketHandler(WebSocketMixin, WebSocketHandler, _Handler):
    """Translates between terminado's messages and the gateway's, which replays the screen."""

    _shell: WebSocketClientConnection | None = None

    @ws_authenticated
    async def get(self, name: str) -> None:
        allowed = self.authorizer.is_authorized(self, self.current_user, "execute", "terminals")
        if not await ensure_async(allowed):
            raise HTTPError(403)
        self._terminal = self.terminals.get(name)
        await super().get()

    async def open(self) -> None:  # type: ignore[override]
        super().open()
        path = f"/v1/sessions/{self._terminal.session}/terminal"
        try:
            self._shell = await dial(path, {"attach": self._terminal.command})
        except (OSError, HTTPClientError, WebSocketError) as error:
            if getattr(error, "code", None) in (404, 409):  # it went with its sandbox
                await self._report_end()
            self.close(TRY_AGAIN)
            return
        self._relaying = asyncio.create_task(self._relay(self._shell))

    async def _tell(self, *message: object) -> None:
        try:
            await self.write_message(json.dumps(message))
        except WebSocketClosedError:
            self.on_close()

    async def _report_end(self) -> None:
        await self._tell("disconnect", 1)
        await self.terminals.end(self._terminal)

    async def _relay(self, shell: WebSocketClientConnection) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        await self._tell("setup", {})
        while (frame := await shell.read_message()) is not None:
            self._touch()
            if isinstance(frame, bytes):
                await self._tell("stdout", decoder.decode(frame))
            elif (event := json.loads(frame))["type"] == "exit":
                await self._report_end()
            elif event["type"] == "error":
                await self._tell("stdout", f"\r\n[Cellblock] {event['message']}\r\n")
        self.close(TRY_AGAIN)

    def _touch(self) -> None:
        now = datetime.now(timezone.utc)
        self._terminal.last_activity = self.settings["terminal_last_activity"] = now

    async def on_message(self, message: str | bytes) -> None:
        if self._shell is None:
            return
        self._touch()
        with suppress(WebSocketClosedError):
            match json.loads(message):
                case ["stdin", str(keys)]:
                    for start in range(0, len(keys), KEYS_STEP):
                        step = keys[start : start + KEYS_STEP].encode(errors="replace")
                        await self._shell.write_message(step, binary=True)
                case ["set_size", int(rows), int(cols), *_] if rows > 0 and cols > 0:
                    await self._shell.write_message({"type": "resize", "rows": rows, "cols": cols})

    def on_close(self) -> None:
        if self._shell is not None:
            self._shell.close()


ROUTES = [
    ("api/terminals", RootHandler),
    (r"api/terminals/(\w+)", TerminalHandler),
    (r"terminals/websocket/(\w+)", SocketHandler),
]
