"""A Jupyter Server extension for kernels and files on a Cellblock gateway.

It does nothing on a server that has no gateway URL.
"""

from jupyter_server.gateway.gateway_client import GatewayClient
from jupyter_server.serverapp import ServerApp
from jupyter_server.utils import url_path_join

from .connection import MAX_MESSAGE_BYTES, Connection
from .contents import WorkspaceContents
from .gateway import Cellblock
from .kernels import Kernels
from .sessions import SessionHandler, Sessions


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]


def _link_jupyter_server_extension(server: ServerApp) -> None:
    """Choose the server's managers, which it makes before it loads extensions."""
    if not GatewayClient.instance(parent=server).gateway_enabled:
        return
    server.kernel_manager_class = Kernels
    server.session_manager_class = Sessions
    server.kernel_websocket_connection_class = Connection
    server.tornado_settings.setdefault("websocket_max_message_size", MAX_MESSAGE_BYTES)
    has_own_contents = "contents_manager_class" in server.config.ServerApp
    if Cellblock.instance(parent=server).workspace and not has_own_contents:
        server.contents_manager_class = WorkspaceContents


def _load_jupyter_server_extension(server: ServerApp) -> None:
    if isinstance(server.session_manager, Sessions):
        route = url_path_join(server.base_url, r"api/sessions/(?P<session_id>\w+(?:-\w+){4})")
        server.web_app.add_handlers(".*$", [(route, SessionHandler)])
