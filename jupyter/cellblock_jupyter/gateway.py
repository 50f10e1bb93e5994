"""The extension's settings, and its requests to the gateway."""

import json
import os
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from jupyter_server.gateway.gateway_client import GatewayClient
from tornado.httpclient import HTTPClientError, HTTPRequest, HTTPResponse
from tornado.simple_httpclient import SimpleAsyncHTTPClient
from tornado.web import HTTPError
from tornado.websocket import WebSocketClientConnection, websocket_connect
from traitlets import List, Unicode, default
from traitlets.config import SingletonConfigurable

Model = dict[str, Any]

MAX_BODY_BYTES = 1 << 30
REQUEST_SECONDS = 600  # a large session takes long to wake or to put to sleep
TRY_AGAIN = 1013  # a WebSocket's close code, after which JupyterLab dials again
# With this query the gateway deletes a kernel only if a notebook of this workspace started it.
SPARE_OTHERS = "spare=others"


class Cellblock(SingletonConfigurable):
    workspace = Unicode(
        help="The gateway's workspace to show and to give to new kernels. With an empty name,"
        " files stay on this machine and each kernel has a private folder."
        " (KERNEL_WORKSPACE env var)",
    ).tag(config=True)

    trusted_extensions = List(
        Unicode(),
        help="Python packages or modules whose routes are served although Cellblock does not know"
        " them to be safe. A cell's output can call them, and so run what they run.",
    ).tag(config=True)

    def trusts(self, package: str) -> bool:
        return any(name.partition(".")[0] == package for name in self.trusted_extensions)

    @default("workspace")
    def _default_workspace(self) -> str:
        return os.environ.get("KERNEL_WORKSPACE", "default").strip()


def lab_folder() -> Path | None:
    """The workspace's folder on this machine, under `cellblock lab`."""
    folder = os.environ.get("CELLBLOCK_LAB_FOLDER")
    return Path(folder) if folder else None


def kernel_env() -> dict[str, str]:
    """The variables that Jupyter Server passes to any gateway."""
    allowed = (GatewayClient.instance().allowed_envs or "").split(",")
    env = {k: v for k, v in os.environ.items() if k.startswith("KERNEL_") or k in allowed}
    return env | {"KERNEL_WORKSPACE": Cellblock.instance().workspace}


def make_request(path: str, query: str = "", **options: Any) -> HTTPRequest:
    """A request with the gateway's token and TLS settings."""
    client: Any = GatewayClient.instance()
    options.setdefault("headers", {})["X-Cellblock-Workspace"] = Cellblock.instance().workspace
    options = client.load_connection_args(**options) | {"request_timeout": REQUEST_SECONDS}
    return HTTPRequest(f"{client.url.rstrip('/')}{quote(path)}?{query}".rstrip("?"), **options)


async def dial(
    path: str, query: dict[str, str], headers: dict[str, str] | None = None, **options: Any
) -> WebSocketClientConnection:
    request = make_request(path, urlencode(query), headers=headers or {})
    request.url = "ws" + request.url[len("http") :]
    return await websocket_connect(request, **options)


async def fetch(request: HTTPRequest) -> HTTPResponse:
    """Send a request. A refusal keeps the gateway's status and words, which Lab shows."""
    http = SimpleAsyncHTTPClient(force_instance=True, max_buffer_size=MAX_BODY_BYTES)
    try:
        with closing(http):
            response = await http.fetch(request, raise_error=False)
    except (OSError, HTTPClientError) as error:
        raise HTTPError(502, f"The Cellblock gateway can't be reached: {error}") from None
    if response.code < 400:
        return response
    try:
        message = json.loads(response.body)["message"]
    except (ValueError, LookupError, TypeError):
        message = f"The gateway answered {response.code} {response.reason}."
    raise HTTPError(response.code, message)  # the server would not fill in arguments


async def call(method: str, path: str, body: Model | None = None, query: str = "") -> Any:
    """Send JSON, and return the answer's."""
    text = json.dumps(body or {}) if method in ("POST", "PUT", "PATCH") else None
    response = await fetch(make_request(path, query, method=method, body=text))
    return json.loads(response.body) if response.body else None
