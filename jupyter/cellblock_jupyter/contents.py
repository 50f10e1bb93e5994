"""The file browser shows the gateway's workspace, and no file of this machine's is touched."""

import mimetypes
from datetime import datetime
from typing import Any
from urllib.parse import urlencode

import nbformat
from jupyter_server.auth.decorator import authorized
from jupyter_server.base.handlers import JupyterHandler
from jupyter_server.services.contents.manager import AsyncContentsManager
from tornado.web import HTTPError, authenticated
from traitlets import default

from .gateway import Cellblock, Model, call, fetch, lab_folder, make_request
from .missed import parse_time, restore_missed_outputs

DOWNLOAD_STEP_BYTES = 8 << 20


def _route(path: str, prefix: str = "/api/contents") -> str:
    if ".." in path.split("/"):  # it would lead to another of the gateway's routes
        raise HTTPError(404, f"{path!r} is outside the workspace")
    return f"{prefix}/{path.strip('/')}"


def _dated(model: Model) -> Model:
    """Jupyter Server expects datetimes."""
    times: dict[str, datetime] = {
        name: parse_time(model[name]) for name in ("created", "last_modified") if name in model
    }
    return model | times


class WorkspaceContents(AsyncContentsManager):
    @default("files_handler_class")
    def _default_files_handler_class(self) -> type:
        return DownloadHandler

    @default("root_dir")
    def _default_root_dir(self) -> str:
        return str(self.parent.root_dir) if self.parent else "/"

    @property
    def delete_to_trash(self) -> bool:
        """JupyterLab words its menu and its question by this."""
        return lab_folder() is not None

    def info_string(self) -> str:
        return f"Serving the Cellblock workspace {Cellblock.instance().workspace!r}"

    async def is_hidden(self, path: str) -> bool:
        return any(part.startswith(".") for part in path.split("/"))

    async def _type_of(self, path: str) -> str | None:
        try:
            return str((await self.get(path, content=False))["type"])
        except HTTPError as error:
            if error.status_code != 404:
                raise
            return None

    async def file_exists(self, path: str = "") -> bool:
        return await self._type_of(path) in ("file", "notebook")

    async def dir_exists(self, path: str) -> bool:
        return not path.strip("/") or await self._type_of(path) == "directory"

    async def get(
        self,
        path: str,
        content: bool = True,
        type: str | None = None,
        format: str | None = None,
        require_hash: bool = False,
    ) -> Model:
        query = {"type": type or "", "format": format or ""}
        query |= {"content": str(int(content)), "hash": str(int(require_hash))}
        model = _dated(await call("GET", _route(path), query=urlencode(query)))
        if content and model["type"] == "directory":
            model["content"] = [child for child in model["content"] if self._shows(child["name"])]
        elif content and model["type"] == "notebook":
            await self._open_notebook(model)
        return model

    def _shows(self, name: str) -> bool:
        return bool(self.should_list(name)) and (self.allow_hidden or not name.startswith("."))

    async def _open_notebook(self, model: Model) -> None:
        try:
            stored = model["content"]
            module = nbformat.versions[stored["nbformat"]]
            model["content"] = nbformat.convert(module.to_notebook_json(stored), 4)
            self.mark_trusted_cells(model["content"], model["path"])
        except Exception as error:  # nbformat lets out whatever a wrong shape causes
            reason = f"{model['path']!r} is not a readable notebook: {error!r}"
            raise HTTPError(400, reason) from None
        self.validate_notebook_model(model)
        try:
            await restore_missed_outputs(model["content"], model["path"], model["last_modified"])
        except HTTPError as error:
            self.log.warning("The missed outputs of %r can't be read: %s", model["path"], error)

    async def save(self, model: Model, path: str = "") -> Model:
        self.run_pre_save_hooks(model=model, path=path.strip("/"))
        body = {name: model.get(name) for name in ("type", "format", "content", "chunk")}
        is_notebook = body["type"] == "notebook" and isinstance(body["content"], dict)
        if is_notebook:
            notebook = nbformat.from_dict(body["content"])
            self.check_and_sign(notebook, path)
            # In nbformat's own layout, so that a save makes no needless difference in git.
            body |= {"type": "file", "format": "text", "content": nbformat.writes(notebook) + "\n"}
        saved = _dated(await call("PUT", _route(path), body))
        self.emit(data={"action": "save", "path": saved["path"]})
        return saved

    async def copy(self, from_path: str, to_path: str | None = None) -> Model:
        folder = from_path.strip("/").rpartition("/")[0] if to_path is None else to_path
        return _dated(await call("POST", _route(folder), {"copy_from": from_path}))

    async def delete(self, path: str) -> None:
        await call("DELETE", _route(path))
        self.emit(data={"action": "delete", "path": path.strip("/")})

    async def rename(self, old_path: str, new_path: str) -> None:
        await call("PATCH", _route(old_path), {"path": new_path})
        self.emit(data={"action": "rename", "path": new_path, "source_path": old_path})

    async def create_checkpoint(self, path: str) -> Model:
        return _dated(await call("POST", _route(f"{path}/checkpoints")))

    async def list_checkpoints(self, path: str) -> list[Model]:
        if not await self.file_exists(path):
            return []
        return [_dated(model) for model in await call("GET", _route(f"{path}/checkpoints"))]

    async def restore_checkpoint(self, checkpoint_id: str, path: str) -> None:
        await call("POST", _route(f"{path}/checkpoints/{checkpoint_id}"))

    async def delete_checkpoint(self, checkpoint_id: str, path: str) -> None:
        await call("DELETE", _route(f"{path}/checkpoints/{checkpoint_id}"))


class DownloadHandler(JupyterHandler):
    """Serves /files/ in steps, so that a file of any size takes little memory."""

    auth_resource = "contents"

    @property
    def content_security_policy(self) -> str:
        return super().content_security_policy + "; sandbox allow-scripts"

    @authenticated
    @authorized
    async def head(self, path: str) -> None:
        await self._describe(path)

    @authenticated
    @authorized
    async def get(self, path: str) -> None:
        size = await self._describe(path)
        versions = set()
        for start in range(0, size, DOWNLOAD_STEP_BYTES):
            headers = {"Range": f"bytes={start}-{min(start + DOWNLOAD_STEP_BYTES, size) - 1}"}
            step = await fetch(make_request(_route(path, "/files"), headers=headers))
            versions.add(step.headers.get("ETag"))
            is_resized = not step.headers.get("Content-Range", "").endswith(f"/{size}")
            # The body then falls short, so the browser reports a failure.
            if is_resized or len(versions) > 1:
                raise HTTPError(409, f"{path} changed while it was being downloaded")
            self.write(step.body)
            await self.flush()

    async def _describe(self, path: str) -> int:
        self.check_xsrf_cookie()  # other sites' pages may not include the file
        contents: Any = self.contents_manager
        if not contents.allow_hidden and await contents.is_hidden(path):
            raise HTTPError(404)
        model = await contents.get(path, content=False, type="file")
        kind, compression = mimetypes.guess_type(model["name"])
        if compression or not kind:
            kind = "application/octet-stream"
        self.set_header("Content-Type", kind + "; charset=UTF-8" * kind.startswith("text/"))
        self.set_header("Content-Length", model["size"])
        self.set_header("Cache-Control", "no-store")
        if self.get_argument("download", None):
            self.set_attachment_header(model["name"])
        return int(model["size"])
