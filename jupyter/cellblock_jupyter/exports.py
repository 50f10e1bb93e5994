"""Exports notebooks in the formats that take no other program.

The rest give the notebook to pandoc, LaTeX or a browser on this machine.
"""

from importlib import import_module
from typing import Any

from anyio.to_thread import run_sync
from jupyter_core.utils import ensure_async
from jupyter_server.auth.decorator import authorized
from jupyter_server.base.handlers import APIHandler, path_regex
from jupyter_server.nbconvert.handlers import NbconvertFileHandler, NbconvertPostHandler
from tornado.web import HTTPError, authenticated

FORMATS = {
    "html": "text/html",
    "markdown": "text/markdown",
    "notebook": "application/json",
    "python": "text/x-python",
    "script": "",
    "slides": "text/html",
}
_PLAIN = "|".join(name for name in FORMATS if name != "script")


class FormatsHandler(APIHandler):
    """JupyterLab fills its export menu from this."""

    auth_resource = "nbconvert"

    @authenticated
    @authorized
    async def get(self) -> None:
        await self.finish({name: {"output_mimetype": kind} for name, kind in FORMATS.items()})


class FileHandler(NbconvertFileHandler):
    """The stock handler, as a class of this package, which the guard lets through."""


class PostHandler(NbconvertPostHandler):
    """Likewise."""


class ScriptHandler(NbconvertFileHandler):
    """The stock one imports and calls whatever the notebook's metadata names."""

    @authenticated
    @authorized
    async def get(self, format: str, path: str) -> None:
        self.check_xsrf_cookie()
        model = await ensure_async(self.contents_manager.get(path.strip("/")))
        if model["type"] != "notebook":
            raise HTTPError(400, f"{path!r} is not a notebook")
        language = model["content"].metadata.get("language_info", {})
        if language.get("nbconvert_exporter") != "python":
            language.pop("nbconvert_exporter", None)

        def export() -> Any:
            exporter = import_module("nbconvert").ScriptExporter(config=self.config)
            return exporter.from_notebook_node(model["content"])

        script, resources = await run_sync(export)
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        if self.get_argument("download", "").lower() == "true":
            stem = model["name"].rpartition(".")[0]
            self.set_attachment_header(stem + resources["output_extension"])
        await self.finish(script)


ROUTES = [
    ("api/nbconvert", FormatsHandler),
    (f"nbconvert/(?P<format>{_PLAIN})", PostHandler),
    (f"nbconvert/(?P<format>{_PLAIN}){path_regex}", FileHandler),
    ("nbconvert/(?P<format>script)(?P<path>/.+)", ScriptHandler),
]
