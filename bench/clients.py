"""One thin Jupyter client, over a WebSocket or bare ZeroMQ."""

import hmac
import json
import struct
import uuid
from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import datetime, timezone
from itertools import accumulate
from typing import Any

import websocket
import zmq

PATIENCE = 300  # seconds


class WrongResult(Exception):
    """A time counts only if its result is right."""


def expect(got: object, wanted: object) -> None:
    if got != wanted:
        raise WrongResult(f"got {got!r:.300}, not {wanted!r:.300}")


@dataclass
class Result:
    value: str | None
    stdout: str


class Kernel(ABC):
    def __init__(self) -> None:
        self.session = str(uuid.uuid4())

    @abstractmethod
    def send(self, parts: list[bytes]) -> None:
        """Send a header, parent, metadata and content on the shell channel."""

    @abstractmethod
    def receive(self) -> list[bytes]:
        """The same four parts of the next message on any channel."""

    def request(self, kind: str, content: dict[str, Any]) -> str:
        message_id = uuid.uuid4().hex
        header = {
            "msg_id": message_id,
            "msg_type": kind,
            "session": self.session,
            "username": "bench",
            "version": "5.3",
            "date": datetime.now(timezone.utc).isoformat(),
        }
        self.send([json.dumps(header).encode(), b"{}", b"{}", json.dumps(content).encode()])
        return message_id

    def run(self, code: str) -> Result:
        """Run a cell until both its reply and its idle status have come."""
        request = self.request(
            "execute_request", {"code": code, "silent": False, "allow_stdin": False}
        ).encode()
        value, stdout, has_reply, is_idle = None, [], False, False
        while not (has_reply and is_idle):
            header, parent, _, body = self.receive()
            if request not in parent:
                continue
            kind, content = json.loads(header)["msg_type"], json.loads(body)
            if kind == "stream" and content["name"] == "stdout":
                stdout.append(content["text"])
            elif kind == "execute_result":
                value = content["data"]["text/plain"]
            elif kind == "status":
                is_idle = content["execution_state"] == "idle"
            elif kind == "execute_reply":
                has_reply = True
                if content["status"] != "ok":
                    raise WrongResult(f"{content.get('ename')}: {content.get('evalue')}")
        return Result(value, "".join(stdout))

    def check(self, code: str, value: object) -> None:
        expect(self.run(code).value, repr(value))


class WebSocketKernel(Kernel):
    """Speaks the v1 framing, which jupyter_server relays without parsing the content."""

    def __init__(self, kernel_id: str, address: str, token: str) -> None:
        super().__init__()
        self.id = kernel_id
        # websocket-client sets TCP_NODELAY itself. Its UTF-8 check is pure Python.
        self.socket = websocket.create_connection(
            f"ws://{address}/api/kernels/{kernel_id}/channels?session_id={self.session}",
            header={"Authorization": f"token {token}"},
            subprotocols=["v1.kernel.websocket.jupyter.org"],
            skip_utf8_validation=True,
            suppress_origin=True,
            http_no_proxy=["127.0.0.1"],
            timeout=PATIENCE,
        )

    def send(self, parts: list[bytes]) -> None:
        parts = [b"shell", *parts]
        offsets = accumulate(map(len, parts), initial=7 * 8)
        self.socket.send_binary(struct.pack("<7Q", 6, *offsets) + b"".join(parts))

    def receive(self) -> list[bytes]:
        frame = self.socket.recv()
        if not isinstance(frame, bytes):
            raise WrongResult("the server closed the WebSocket")
        offsets = struct.unpack_from("<5Q", frame, 16)
        return [frame[offsets[i] : offsets[i + 1]] for i in range(4)]


class ZeroMQKernel(Kernel):
    """Talks straight to a kernel, without jupyter_client's own cost."""

    def __init__(self, context: zmq.Context[zmq.Socket[bytes]], connection: dict[str, Any]) -> None:
        super().__init__()
        self.key = connection["key"].encode()
        self.shell, iopub = context.socket(zmq.DEALER), context.socket(zmq.SUB)
        iopub.subscribe(b"")
        self.poller = zmq.Poller()
        for socket, port in (self.shell, "shell_port"), (iopub, "iopub_port"):
            socket.linger = socket.rcvhwm = 0
            socket.connect(f"tcp://127.0.0.1:{connection[port]}")
            self.poller.register(socket, zmq.POLLIN)
        # iopub drops everything until the subscription has arrived.
        for _ in range(PATIENCE):
            self.request("kernel_info_request", {})
            if iopub.poll(1000):
                return
        raise TimeoutError("the unsandboxed kernel did not start")

    def send(self, parts: list[bytes]) -> None:
        signature = hmac.new(self.key, b"".join(parts), "sha256").hexdigest().encode()
        self.shell.send_multipart([b"<IDS|MSG>", signature, *parts])

    def receive(self) -> list[bytes]:
        for socket, _ in self.poller.poll(PATIENCE * 1000):
            frames: list[bytes] = socket.recv_multipart()
            start = frames.index(b"<IDS|MSG>") + 2
            return frames[start : start + 4]
        raise TimeoutError("the unsandboxed kernel is silent")
