"""The least of a Jupyter kernel. On an emulated CPU, ipykernel takes longer to start than the
gateway waits."""

import contextlib
import hmac
import io
import json
import os
import sys
from typing import Any

import zmq

with open(sys.argv[1]) as file:
    connection = json.load(file)
context = zmq.Context()
variables: dict[str, Any] = {}


def bind(channel: str, kind: int) -> Any:
    socket = context.socket(kind)
    transport, ip, port = connection["transport"], connection["ip"], connection[f"{channel}_port"]
    socket.bind(f"{transport}://{ip}{'-' if transport == 'ipc' else ':'}{port}")
    return socket


def send(socket: Any, route: list[bytes], parent: Any, kind: str, **content: Any) -> None:
    header = {**parent, "msg_id": os.urandom(16).hex(), "msg_type": kind}
    parts = [json.dumps(part).encode() for part in (header, parent, {}, content)]
    signature = hmac.new(connection["key"].encode(), b"".join(parts), "sha256").hexdigest()
    socket.send_multipart([*route, b"<IDS|MSG>", signature.encode(), *parts])


shell, control, stdin = (bind(channel, zmq.ROUTER) for channel in ("shell", "control", "stdin"))
iopub = bind("iopub", zmq.PUB)
while True:
    for socket in zmq.select([shell, control], [], [])[0]:
        *route, _, _, header, _, _, content = socket.recv_multipart()
        request = json.loads(header)
        send(iopub, [], request, "status", execution_state="busy")
        if request["msg_type"] == "execute_request":
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                exec(json.loads(content)["code"], variables)
            send(iopub, [], request, "stream", name="stdout", text=printed.getvalue())
        reply = request["msg_type"].replace("_request", "_reply")
        send(socket, route, request, reply, status="ok", protocol_version="5.3")
        send(iopub, [], request, "status", execution_state="idle")
