"""The extension's settings, and its requests to the gateway."""

import json
import os
from contextlib import closing
from typing import Any
from urllib.parse import quote

from jupyter_server.gateway.gateway_client import GatewayClient
from tornado.httpclient import HTTPClientError, HTTPRequest, HTTPResponse
from tornado.simple_httpclient import SimpleAsyncHTTPClient
from tornado.web import HTTPError
from traitlets import Unicode, default
from traitlets.config import SingletonConfigurable

Model = dict[str, Any]

MAX_BODY_BYTES = 1 << 30
REQUEST_SECONDS = 600  # a large session takes long to wake or to put to sleep


class Cellblock(SingletonConfigurable):
    workspace = Unicode(
        help="The gateway's workspace to show and to give to new kernels. With an empty name,"
        " files stay on this machine and each kernel has a private folder."
        " (KERNEL_WORKSPACE env var)",
    ).tag(config=True)

    @default("workspace")
    def _default_workspace(self) -> str:
        return os.environ.get("KERNEL_WORKSPACE", "default").strip()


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


async def fetch(request: HTTPRequest) -> HTTPResponse:
    """Send a request. A refusal keeps the gateway's status and words, which Lab shows."""
    http = SimpleAsyncHTTPClient(force_instance=True, max_buffer_size=MAX_BODY_BYTES)
    try:
        with closing(http):
            response = await http.fetch(request, raise_error=False)
    except (OSError, HTTPClientError) as error:
        raise HTTPError(502, "The Cellblock gateway can't be reached: %s", error) from None
    if response.code < 400:
        return response
    try:
        message = json.loads(response.body)["message"]
    except (ValueError, LookupError, TypeError):
        message = f"The gateway answered {response.code} {response.reason}."
    raise HTTPError(response.code, "%s", message)


async def call(method: str, path: str, body: Model | None = None, query: str = "") -> Any:
    """Send JSON, and return the answer's."""
    text = json.dumps(body or {}) if method in ("POST", "PUT", "PATCH") else None
    response = await fetch(make_request(path, query, method=method, body=text))
    return json.loads(response.body) if response.body else None
