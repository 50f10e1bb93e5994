"""The gateway remembers which notebook has which kernel, so that the tie outlives this server."""

from typing import Any, cast

from jupyter_client.kernelspec import NoSuchKernel
from jupyter_server.auth.decorator import authorized
from jupyter_server.services.sessions import handlers
from jupyter_server.services.sessions.sessionmanager import SessionManager
from tornado.web import HTTPError, authenticated

from .closings import Closings
from .gateway import Model, call, kernel_env
from .kernels import Kernels


class Sessions(SessionManager):
    @property
    def _closings(self) -> Closings:
        return cast(Kernels, self.kernel_manager).closings

    async def list_sessions(self) -> Any:
        models = await call("GET", "/api/sessions")
        return [model for model in models if not self._closings.hides_session(model["id"])]

    async def session_exists(self, path: str) -> bool:
        return any(model["path"] == path for model in await self.list_sessions())

    async def get_session(self, **wanted: Any) -> Any:
        for model in await self.list_sessions():
            fields = model | {"session_id": model["id"], "kernel_id": model["kernel"]["id"]}
            if all(fields.get(name) == value for name, value in wanted.items()):
                return model
        raise HTTPError(404, f"There is no session with {wanted!r}")

    async def create_session(
        self,
        path: str | None = None,
        name: str | None = None,
        type: str | None = None,
        kernel_name: str | None = None,
        kernel_id: str | None = None,
    ) -> Any:
        await self._closings.finish(path or "")
        kernel = {"id": kernel_id, "name": kernel_name, "env": kernel_env()}
        body = {"path": path, "name": name, "type": type, "kernel": kernel}
        try:
            model = await call("POST", "/api/sessions", body)
        except HTTPError as error:
            if error.status_code == 501:
                raise NoSuchKernel(kernel_name or "") from None
            raise
        self.kernel_manager.get_kernel(model["kernel"]["id"])  # so that it sleeps at exit
        return model

    async def update_session(self, session_id: str, **changes: Any) -> None:
        changes["kernel"] = {"id": changes.pop("kernel_id", None)}
        await call("PATCH", f"/api/sessions/{session_id}", changes)

    async def delete_session(self, session_id: str) -> None:
        models = await self.list_sessions()
        session = next((model for model in models if model["id"] == session_id), None)
        if session is None:
            raise HTTPError(404, f"There is no session with the id {session_id!r}")
        sharers = [model for model in models if model["kernel"]["id"] == session["kernel"]["id"]]
        is_bare = cast(Kernels, self.kernel_manager).is_bare_and_own(session["kernel"]["id"])
        is_own = is_bare or not session.get("borrowed")
        self._closings.begin(session, is_own, is_last=len(sharers) == 1)


class SessionHandler(handlers.SessionHandler):
    """The stock PATCH ends the former kernel, even if that is an agent's."""

    @authenticated
    @authorized
    async def patch(self, session_id: str) -> None:
        changes: Model = self.get_json_body() or {}
        if isinstance(changes.get("path"), str):  # JupyterLab starts under a passing name
            await cast(Kernels, self.kernel_manager).closings.finish(changes["path"])
        if isinstance(changes.get("kernel"), dict):
            changes["kernel"]["env"] = kernel_env()
        await self.finish(await call("PATCH", f"/api/sessions/{session_id}", changes))
