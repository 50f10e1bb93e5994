"""Tells a kernel's shutdown from JupyterLab's own.

File > Shut Down first deletes every session, with the very request that Shut Down Kernel
sends, and only then stops the server. So a deleted session is hidden at once, and ends a
little later if the server is still there.
"""

import asyncio
import logging
from dataclasses import dataclass

from tornado.web import HTTPError

from .gateway import SPARE_OTHERS, Model, call

GRACE_SECONDS = 10


@dataclass
class Closing:
    kernel_id: str | None  # None if the kernel will live on
    is_own: bool
    timer: asyncio.Task[None]


class Closings:
    def __init__(self, log: logging.Logger) -> None:
        self._log = log
        self._by_session: dict[str, Closing] = {}

    def hides_session(self, session_id: str) -> bool:
        return session_id in self._by_session

    def hides_kernel(self, kernel_id: str) -> bool:
        return any(closing.kernel_id == kernel_id for closing in self._by_session.values())

    def begin(self, session: Model, is_own: bool, is_last: bool) -> None:
        timer = asyncio.create_task(self._end_later(session["id"]))
        kernel_id = session["kernel"]["id"] if is_own and is_last else None
        self._by_session[session["id"]] = Closing(kernel_id, is_own, timer)

    async def finish(self, path: str | None = None) -> None:
        """End a path's session now, or every one."""
        wanted = set(self._by_session)
        if wanted and path is not None:  # the gateway knows where each notebook is by now
            wanted &= {s["id"] for s in await call("GET", "/api/sessions") if s["path"] == path}
        for session_id in wanted:
            if closing := self._by_session.get(session_id):
                closing.timer.cancel()
                await self._end(session_id)

    def abandon(self) -> None:
        for closing in self._by_session.values():
            closing.timer.cancel()
        self._by_session.clear()

    async def _end_later(self, session_id: str) -> None:
        await asyncio.sleep(GRACE_SECONDS)
        await self._end(session_id)

    async def _end(self, session_id: str) -> None:
        query = "" if self._by_session[session_id].is_own else SPARE_OTHERS
        try:
            await call("DELETE", f"/api/sessions/{session_id}", query=query)
        except HTTPError as error:
            if error.status_code != 404:
                self._log.warning("A kernel could not be shut down: %s", error)
        self._by_session.pop(session_id, None)
