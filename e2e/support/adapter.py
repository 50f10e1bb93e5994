"""Lets clients built on jupyter_client use a gateway, through jupyter_server's own classes."""

from unittest import mock

from jupyter_core.utils import run_sync
from jupyter_server.gateway import managers
from jupyter_server.gateway.gateway_client import GatewayClient
from traitlets import Type

from support.processes import PATIENCE


def use_gateway(gateway):
    GatewayClient.clear_instance()
    GatewayClient.instance(url=gateway.url, auth_token=gateway.token)


class KernelClient(managers.GatewayKernelClient):
    """The stock client sends no token on its WebSocket."""

    async def start_channels(self, *args, **kwargs):
        connect = managers.websocket.create_connection
        header = {"Authorization": f"token {GatewayClient.instance().auth_token}"}

        def connect_with_token(url, **options):
            return connect(url, header=header, **options)

        with mock.patch.object(managers.websocket, "create_connection", connect_with_token):
            await super().start_channels(*args, **kwargs)


class KernelManager(managers.GatewayKernelManager):
    client_factory = Type(KernelClient)


class BlockingKernelClient(KernelClient):
    """What jupyter_kernel_test expects of a client."""

    def get_shell_msg(self, timeout=None):
        return run_sync(self.shell_channel.get_msg)(timeout=PATIENCE)

    def get_iopub_msg(self, timeout=None):
        return run_sync(self.iopub_channel.get_msg)(timeout=PATIENCE)
