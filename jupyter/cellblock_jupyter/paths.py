"""Tells JupyterLab which paths in a traceback are files that it can open."""

import posixpath
from contextlib import suppress

from jupyter_server.auth.decorator import authorized
from jupyter_server.base.handlers import APIHandler
from tornado.web import HTTPError, authenticated

from .contents import WorkspaceContents
from .gateway import call

WORKSPACE = "/workspace/"


class ResolveHandler(APIHandler):
    """The stock one asks the kernel's local process, and a gateway's kernel has none.

    This looks only in the workspace, so a page learns nothing of this machine's files.
    """

    auth_resource = "contents"
    _track_activity = False

    @authenticated
    @authorized
    async def get(self) -> None:
        path, resolved = self.get_query_argument("path"), []
        with suppress(HTTPError):  # what can't be found is no link
            if name := await self._in_workspace(path):
                resolved.append({"scope": "server", "path": name})
        await self.finish({"resolved": resolved})

    async def _in_workspace(self, path: str) -> str | None:
        contents = self.contents_manager
        # Much that JupyterLab asks about is no file's name, such as a progress bar's 3/3.
        if not isinstance(contents, WorkspaceContents) or not posixpath.splitext(path)[1]:
            return None
        if not path.startswith(("/", "~")):
            kernel = self.get_query_argument("kernel", "")
            ties = [t for t in await call("GET", "/api/sessions") if t["kernel"]["id"] == kernel]
            folder = posixpath.dirname(ties[0]["path"]) if ties else ""
            path = posixpath.join(WORKSPACE, folder, path)
        path = posixpath.normpath(path)
        name = path.removeprefix(WORKSPACE)
        if name == path or (await contents.is_hidden(name) and not contents.allow_hidden):
            return None
        return name if await contents.file_exists(name) else None


ROUTES: list[tuple[str, type]] = [("api/resolvePath", ResolveHandler)]
