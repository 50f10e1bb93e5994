"""A Jupyter Server extension for kernels and files on a Cellblock gateway.

It does nothing on a server that has no gateway URL.
"""

from jupyter_server.gateway.gateway_client import GatewayClient
from jupyter_server.serverapp import ServerApp
from jupyter_server.utils import url_path_join
from traitlets.config import Config

from . import exports, host, paths, routes, terminals
from .connection import MAX_MESSAGE_BYTES, Connection
from .contents import WorkspaceContents
from .gateway import Cellblock, lab_folder
from .kernels import ActionHandler, Kernels
from .sessions import SessionHandler, Sessions


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]


def _link_jupyter_server_extension(server: ServerApp) -> None:
    """Choose the server's managers, which it makes before it loads extensions."""
    if not GatewayClient.instance(parent=server).gateway_enabled:
        return
    managers: dict[str, type] = {
        "kernel_manager_class": Kernels,
        "session_manager_class": Sessions,
        "kernel_websocket_connection_class": Connection,
    }
    server.tornado_settings.setdefault("websocket_max_message_size", MAX_MESSAGE_BYTES)
    # In a folder that cells can write to, another manager would follow their links out of it.
    has_own_contents = "contents_manager_class" in server.config.ServerApp and not lab_folder()
    if Cellblock.instance(parent=server).workspace and not has_own_contents:
        managers["contents_manager_class"] = WorkspaceContents
    # As configuration, since each extension that is linked later applies that again.
    server.update_config(Config({"ServerApp": managers}))
    host.switch_off(server, "jupyter_server_terminals")
    if not Cellblock.instance().trusts("jupyter_lsp"):
        host.switch_off(server, "jupyter_lsp")
    host.ignore_working_directory(server)
    host.keep_own_signatures(server)


def _load_jupyter_server_extension(server: ServerApp) -> None:
    if not GatewayClient.instance().gateway_enabled:
        return
    routes.guard(server)  # first, since the server goes on after an extension's failure
    host.check_folder(server)
    own: list[tuple[str, type]] = [(r"api/sessions/(?P<session_id>\w+(?:-\w+){4})", SessionHandler)]
    own += [(r"api/kernels/(\w+(?:-\w+){4})/(restart|interrupt)", ActionHandler), *paths.ROUTES]
    if not Cellblock.instance().trusts("jupyter_server"):  # as for exports to PDF
        own += exports.ROUTES
    if server.terminals_enabled:
        own += terminals.ROUTES
    server.web_app.settings["terminals_available"] = server.terminals_enabled
    rules = [(url_path_join(server.base_url, path), handler) for path, handler in own]
    server.web_app.add_handlers(".*$", rules)
    host.confine_pages(server)
