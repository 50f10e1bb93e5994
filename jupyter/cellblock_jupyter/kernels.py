"""Kernels belong to the gateway: all of them are listed, and none ends with this server."""

import asyncio
from contextlib import suppress
from typing import Any

from jupyter_server.auth.decorator import authorized
from jupyter_server.gateway.managers import GatewayMappingKernelManager
from jupyter_server.services.kernels.handlers import KernelsAPIHandler
from jupyter_server.utils import url_escape, url_path_join
from tornado.web import HTTPError, authenticated

from .closings import Closings
from .connection import Connection
from .gateway import SPARE_OTHERS, Model, call, kernel_env
from .terminals import Terminals

HIBERNATE_SECONDS = 10


class Kernels(GatewayMappingKernelManager):
    """`_kernels` holds those that this server has connected to or acted on."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)  # type: ignore[no-untyped-call]
        self.closings = Closings(self.log)
        self.terminals = Terminals(self.log)
        self._started_bare: set[str] = set()  # without a notebook, so only this server knows

    def is_bare_and_own(self, kernel_id: str) -> bool:
        return kernel_id in self._started_bare

    def get_kernel(self, kernel_id: str) -> Any:
        if kernel_id not in self._kernels:
            manager = self.kernel_manager_factory(parent=self, log=self.log)
            manager.kernel_id, manager.kernel = kernel_id, {"id": kernel_id}
            manager.kernel_url = url_path_join(self.kernels_url, url_escape(kernel_id))
            self._kernels[kernel_id] = manager
        return self._kernels[kernel_id]

    async def start_kernel(  # type: ignore[override]
        self, *, kernel_id: str | None = None, path: str | None = None, **options: Any
    ) -> str:
        if kernel_id:
            return kernel_id
        body = {"name": options.get("kernel_name"), "path": path, "env": kernel_env()}
        started = str((await call("POST", "/api/kernels", body))["id"])
        self._started_bare.add(started)
        return started

    async def shutdown_kernel(  # type: ignore[override]
        self, kernel_id: str, now: bool = False, restart: bool = False
    ) -> None:
        """Shut Down All sends this for every kernel in the list, agents' sessions too."""
        query = "" if self.is_bare_and_own(kernel_id) else SPARE_OTHERS
        await call("DELETE", f"/api/kernels/{kernel_id}", query=query)
        self._started_bare.discard(kernel_id)
        self._kernels.pop(kernel_id, None)

    async def kernel_model(self, kernel_id: str) -> Any:
        return await call("GET", f"/api/kernels/{kernel_id}")

    async def list_kernels(self, **_: Any) -> list[Model]:
        known = set(self._kernels)
        models: list[Model] = await call("GET", "/api/kernels")
        for kernel_id in known - {model["id"] for model in models}:
            self._kernels.pop(kernel_id, None)
        shells = {session["id"] for session in await self.terminals.all_sessions()}
        models = [model for model in models if model["id"] not in shells]
        return [model for model in models if not self.closings.hides_kernel(model["id"])]

    async def shutdown_all(self, now: bool = False) -> None:  # type: ignore[override]
        """The server calls this as it exits."""
        if getattr(self.parent, "_stopping", False):  # by a signal, and not from the page
            await self.closings.finish()
        self.closings.abandon()
        await Connection.close_all()
        if self.terminals.session:
            self.get_kernel(self.terminals.session)
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self.terminals.end_all(), HIBERNATE_SECONDS / 2)
        tasks = [asyncio.create_task(self._hibernate(kernel_id)) for kernel_id in self._kernels]
        if tasks:
            await asyncio.wait(tasks, timeout=HIBERNATE_SECONDS)  # the gateway goes on alone
        self._kernels.clear()

    async def _hibernate(self, kernel_id: str) -> None:
        """A session that is busy, or that others use, is left to the gateway's idle timer."""
        path = f"/v1/sessions/{kernel_id}"
        try:
            for _ in range(10):  # until the gateway has seen this server's sockets close
                session = await call("GET", path)
                if session["state"] != "idle" or session["keep_awake"]:
                    return
                if not session["connections"]:
                    await call("POST", f"{path}/hibernate")
                    return
                await asyncio.sleep(0.1)
        except HTTPError as error:
            if error.status_code != 404:
                self.log.warning("Session %s was not put to sleep: %s", kernel_id, error)


class ActionHandler(KernelsAPIHandler):
    """The stock one makes a 500 of a refused restart, and loses the gateway's reason."""

    @authenticated
    @authorized
    async def post(self, kernel_id: str, action: str) -> None:
        model = await call("POST", f"/api/kernels/{kernel_id}/{action}")
        self.kernel_manager.get_kernel(kernel_id)  # so that it sleeps at exit
        self.set_status(200 if model else 204)
        await self.finish(model)
