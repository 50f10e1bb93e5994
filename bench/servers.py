"""Cellblock and its peers, each started when a benchmark first needs it."""

import json
import os
import re
import secrets
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from http.client import HTTPConnection
from pathlib import Path
from typing import Any, TypeVar

import released
import zmq
from clients import PATIENCE, WebSocketKernel, WrongResult, ZeroMQKernel
from datasets import DataSet
from jupyter_client.connect import write_connection_file
from unsandboxed import kernel_command

T = TypeVar("T")

ONLY_WHEN_ASKED = ["--pool-memory", "0", "--auto-checkpoint-after", "0"]


def wait_for(condition: Callable[[], T | None], what: str) -> T:
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {PATIENCE} s for {what}")
        time.sleep(0.05)
    return value


def is_listening(address: str) -> bool:
    host, port = address.rsplit(":", 1)
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) == 0


@contextmanager
def running(command: list[str], log: Path, **env: str) -> Iterator[Callable[[str], str]]:
    """Run a server. Yields a function that waits for a pattern in its log, and gives group 1."""
    with log.open("wb") as file:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            cwd=log.parent,
            env=os.environ | env,
            start_new_session=True,  # Ctrl-C must leave it up until its sessions are deleted
        )

    def find(pattern: str) -> re.Match[str] | None:
        if process.poll() is not None:
            raise RuntimeError(f"{command[0]} ended:\n{log.read_text()}")
        return re.search(pattern, log.read_text())

    try:
        yield lambda pattern: wait_for(lambda: find(pattern), f"{command[0]} to start")[1]
    finally:
        process.terminate()
        try:
            process.wait(PATIENCE)
        finally:
            process.kill()


class Server:
    """Anything with Jupyter's kernel API."""

    def __init__(self, address: str, token: str, folder: Path) -> None:
        self.address, self.token, self.folder = address, token, folder
        self.local = threading.local()

    def call(self, method: str, path: str, body: object = None) -> Any:
        # A server may close a connection that has been idle.
        if time.monotonic() > getattr(self.local, "fresh_until", 0):
            self.local.connection = HTTPConnection(self.address, timeout=PATIENCE)
        connection, self.local.fresh_until = self.local.connection, 0
        headers = {"Authorization": f"token {self.token}", "Content-Type": "application/json"}
        connection.request(method, path, json.dumps(body).encode() if body else None, headers)
        reply = connection.getresponse()
        content = reply.read()
        self.local.fresh_until = time.monotonic() + 10
        if reply.status >= 300:
            raise WrongResult(f"{method} {path}: {reply.status} {content[:300]!r}")
        return json.loads(content) if content else None

    def create(self) -> str:
        return str(self.call("POST", "/api/kernels", {"name": "python3"})["id"])

    def post(self, session: str, route: str, **body: object) -> Any:
        return self.call("POST", f"/v1/sessions/{session}/{route}", body)

    def describe(self, session: str) -> Any:
        return self.call("GET", f"/v1/sessions/{session}")

    def fork(self, session: str, checkpoint: str) -> str:
        (fork,) = self.post(session, "fork", checkpoint=checkpoint)["sessions"]
        return str(fork["id"])

    def saved_through(self, session: str) -> int:
        """The last execution that a snapshot of the session holds."""
        return int(self.describe(session).get("last_saved", {}).get("execution", 0))

    def await_step(self, session: str) -> int:
        """Wait for the undo step after the last execution, and give that one's number."""
        last = int(self.describe(session)["executions"])
        wait_for(lambda: self.saved_through(session) >= last, "an undo step")
        return last

    @contextmanager
    def connect(self, kernel_id: str) -> Iterator[WebSocketKernel]:
        kernel = WebSocketKernel(kernel_id, self.address, self.token)
        try:
            yield kernel
        finally:
            kernel.socket.close()

    @contextmanager
    def kernel(self, kernel_id: str | None = None) -> Iterator[WebSocketKernel]:
        """Connect to a kernel, by default a new one, and delete it afterwards."""
        kernel_id = kernel_id or self.create()
        try:
            with self.connect(kernel_id) as kernel:
                yield kernel
        finally:
            self.call("DELETE", f"/api/kernels/{kernel_id}")

    def delete_all(self) -> None:
        for model in self.call("GET", "/api/kernels"):
            self.call("DELETE", f"/api/kernels/{model['id']}")


class Bench:
    """The servers of one run."""

    def __init__(
        self, stack: ExitStack, binary: str, rootfs: Path, quick: bool, data_sets: list[DataSet]
    ) -> None:
        self.stack, self.binary, self.rootfs, self.quick = stack, binary, rootfs, quick
        self.data_sets = data_sets
        self.token = secrets.token_hex(16)

    def size(self, full: T, quick: T) -> T:
        return quick if self.quick else full

    def new_folder(self) -> Path:
        # Snapshots belong on a disk, and /tmp may be memory.
        folder = tempfile.TemporaryDirectory(prefix="cellblock-bench-", dir="/var/tmp")
        return Path(self.stack.enter_context(folder))

    @cached_property
    def cellblock(self) -> Server:
        return self.start_cellblock()

    @cached_property
    def poolless(self) -> Server:
        return self.start_cellblock("--pool-memory", "0")

    @cached_property
    def stepless(self) -> Server:
        """For timing a checkpoint, whose work an undo step would have done beforehand."""
        config = self.new_folder() / "config.toml"
        config.write_text("[profiles.default]\nundo_steps = 0\n")
        return self.start_cellblock(*ONLY_WHEN_ASKED, "--config", str(config))

    @cached_property
    def released(self) -> Server:
        built, images = released.build(), self.new_folder()
        released.lend_image(self.rootfs, images)
        binary, libexec = str(built / "bin" / "cellblock"), str(built / "libexec" / "cellblock")
        return self.start_gateway(binary, images, ONLY_WHEN_ASKED, CELLBLOCK_LIBEXEC=libexec)

    def start_cellblock(self, *flags: str) -> Server:
        return self.start_gateway(self.binary, self.rootfs.parents[2], list(flags))

    def start_gateway(self, binary: str, images: Path, flags: list[str], **env: str) -> Server:
        folder, redis = self.new_folder(), self.new_folder()
        command = ["redis-server", "--port", "0", "--unixsocket", str(redis / "socket")]
        command += ["--save", "", "--appendonly", "yes"]
        self.stack.enter_context(running(command, redis / "log"))("(?i)(ready to accept)")
        (folder / "images").symlink_to(images)
        command = [binary, "serve", "--listen", "127.0.0.1:0", "--token", self.token]
        command += ["--data-dir", str(folder), "--redis", f"unix://{redis}/socket", *flags]
        command += ["--hibernate-after", "0"]  # it would slow a peer in its turn
        logged = self.stack.enter_context(running(command, folder / "log", **env))
        return self.warmed(
            Server(logged(r"listening on http://([\d.:]+)\S*\n"), self.token, folder)
        )

    @cached_property
    def jupyter(self) -> Server:
        folder = self.new_folder()
        spec = {"argv": kernel_command(self.rootfs), "display_name": "Image", "language": "python"}
        (folder / "kernels" / "python3").mkdir(parents=True)
        (folder / "kernels" / "python3" / "kernel.json").write_text(json.dumps(spec))
        command = [sys.executable, "-m", "jupyter_server", "--allow-root", "--ip=127.0.0.1"]
        command += ["--port=0", "--ZMQChannelsWebsocketConnection.limit_rate=False"]
        server = running(
            command,
            folder / "log",
            JUPYTER_TOKEN=self.token,
            JUPYTER_PATH=str(folder),
            JUPYTER_RUNTIME_DIR=str(folder / "runtime"),
            JUPYTER_NO_CONFIG="1",
        )
        address = self.stack.enter_context(server)(r"http://(127\.0\.0\.1:[1-9]\d*)/")
        wait_for(lambda: is_listening(address), "jupyter_server to listen")  # It logs first.
        return self.warmed(Server(address, self.token, folder))

    def warmed(self, server: Server) -> Server:
        """A first kernel fills the page cache, and has Cellblock take its template."""
        self.stack.callback(server.delete_all)
        with server.kernel() as kernel:
            kernel.check("import pandas; int(pandas.Series([1, 2]).sum())", 3)
        return server

    @contextmanager
    def floor(self) -> Iterator[ZeroMQKernel]:
        """A new unsandboxed stock kernel, with no server in between."""
        folder = self.new_folder()
        path, connection = write_connection_file(
            str(folder / "kernel.json"), ip="127.0.0.1", key=self.token.encode()
        )
        command = [part.replace("{connection_file}", path) for part in kernel_command(self.rootfs)]
        context = zmq.Context()
        with running(command, folder / "log") as logged:
            try:
                logged("(--existing)")
                yield ZeroMQKernel(context, dict(connection))
            finally:
                context.destroy()

    def await_quiet(self) -> None:
        """Let background work, such as a pool's refill, end before the next turn."""

        def ticks() -> tuple[int, int]:
            counts = [int(n) for n in Path("/proc/stat").read_text().split()[1:8]]  # not steal
            return counts[3], sum(counts)

        for _ in range(self.size(20, 1)):
            idle, total = ticks()
            time.sleep(0.25)
            idle_after, total_after = ticks()
            if idle_after - idle >= 0.9 * (total_after - total):
                return
