"""Starts the image's kernel as Jupyter does, and relays its messages as lines of JSON.

It runs inside a sandbox, as a command. Nothing of Cellblock's is between it and the kernel.
"""

import base64
import json
import os
import sys

import zmq
from jupyter_client.manager import KernelManager

manager = KernelManager(kernel_name="python3")
manager.start_kernel(stdout=sys.stderr)
client = manager.client()
client.start_channels(hb=False)
client.wait_for_ready()
sockets = {
    name: getattr(client, f"{name}_channel").socket
    for name in ("iopub", "shell", "stdin", "control")
}


def to_kernel(line: bytes) -> None:
    if line == b"interrupt":
        manager.interrupt_kernel()
        return
    message = json.loads(line)
    buffers = [base64.b64decode(text) for text in message.pop("buffers") or ()]
    client.session.send(sockets[message["channel"]], message, buffers=buffers)


def from_kernel(channel: str) -> None:
    _, message = client.session.recv(sockets[channel])
    buffers = [base64.b64encode(buffer).decode() for buffer in message["buffers"]]
    print(json.dumps(message | {"channel": channel, "buffers": buffers}, default=str), flush=True)


poller = zmq.Poller()
for source in (0, *sockets.values()):
    poller.register(source, zmq.POLLIN)
unread = b""
while True:
    ready = dict(poller.poll())
    for channel, socket in sockets.items():
        if socket in ready:
            from_kernel(channel)
    if 0 in ready:
        if not (data := os.read(0, 1 << 16)):
            break
        *lines, unread = (unread + data).split(b"\n")
        for line in lines:
            to_kernel(line)
