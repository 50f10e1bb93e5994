"""Serves only the routes that are known to start no program on this machine.

A cell's HTML runs in JupyterLab's page, and can send every request that the page can. So a
handler that is not listed here is refused, whichever extension brought it.
"""

import re
from typing import Any

from jupyter_server.base.handlers import APIHandler
from jupyter_server.serverapp import ServerApp
from tornado.httputil import HTTPServerRequest
from tornado.web import HTTPError

from .gateway import Cellblock

# Handlers by module, or by module and class.
OPEN = (
    __package__,
    "jupyter_server.auth",
    "jupyter_server.base.handlers",
    "jupyter_server.files",
    "jupyter_server.gateway.handlers",
    "jupyter_server.kernelspecs",
    "jupyter_server.services.api",
    "jupyter_server.services.config",
    "jupyter_server.services.contents",
    "jupyter_server.services.events",
    "jupyter_server.services.kernels",
    "jupyter_server.services.kernelspecs",
    "jupyter_server.services.nbconvert",
    "jupyter_server.services.security",
    "jupyter_server.services.sessions",
    "jupyter_server.services.shutdown",
    "jupyter_server.view",
    "jupyterlab_server.settings_handler",
    "jupyterlab_server.workspaces_handler",
)
READ_ONLY = (
    "jupyterhub",
    "jupyterlab.handlers.announcements",
    "jupyterlab.handlers.error_handler",
    "jupyterlab.handlers.extension_manager_handler",
    "jupyterlab.handlers.plugin_manager_handler",
    "jupyterlab_server.handlers",
    "jupyterlab_server.licenses_handler",
    "jupyterlab_server.listings_handler",
    "jupyterlab_server.themes_handler",
    "jupyterlab_server.translations_handler",
    "notebook.app",
    "tornado.web.ErrorHandler",
    "tornado.web.RedirectHandler",
    "tornado.web.StaticFileHandler",
)
# JupyterLab makes a file's path of a settings name, and lets it lead anywhere.
SETTINGS_NAME = re.compile(rb"(@\w[\w.-]*/)?\w[\w.-]*:\w[\w.-]*")


def _is_among(handler: type, names: tuple[str, ...]) -> bool:
    return any(f"{handler.__module__}.{handler.__name__}.".startswith(f"{n}.") for n in names)


class Refusal(APIHandler):
    def initialize(self, reason: str) -> None:
        self._reason_given = reason

    async def prepare(self) -> None:  # type: ignore[override]
        raise HTTPError(403, self._reason_given)


def guard(server: ServerApp) -> None:
    """Check each request as it is routed, which covers routes that are added later too."""
    app: Any = server.web_app
    find_handler = app.find_handler
    opened = (*OPEN, *Cellblock.instance().trusted_extensions)
    # The server's own configuration chose these.
    chosen = {rule[1] for rule in server.identity_provider.get_handlers()}
    chosen.add(server.contents_manager.files_handler_class)

    def why_refused(route: Any, method: str | None) -> str | None:
        handler = getattr(route, "handler_class", type(route))
        is_read = method in ("GET", "HEAD", "OPTIONS")
        if _is_among(handler, ("jupyterlab_server.settings_handler",)):
            name = route.path_kwargs.get("schema_name")
            return None if not name or SETTINGS_NAME.fullmatch(name) else "No plugin has that name."
        if handler in chosen or _is_among(handler, opened):
            return None
        if is_read and _is_among(handler, READ_ONLY):
            return None
        return (
            "Cellblock refuses this request, since a cell's output could send it too, and it may"
            " run a program outside the sandbox. To allow that, start JupyterLab with"
            f" --Cellblock.trusted_extensions={handler.__module__}"
        )

    def find_safe_handler(request: HTTPServerRequest, **options: Any) -> Any:
        route = find_handler(request, **options)
        if reason := why_refused(route, request.method):
            return app.get_handler_delegate(request, Refusal, {"reason": reason})
        return route

    app.find_handler = find_safe_handler
