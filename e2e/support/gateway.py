"""The real gateway binary, and a real Redis for it."""

import fcntl
import os
import re
import secrets
import shutil
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import redis
import requests

from support.processes import PATIENCE, program, running


@contextmanager
def start_redis():
    """Yield the URL of a Redis of its own."""
    # Not pytest's folder, whose path can be too long for a socket.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "redis.sock")
        command = [program("redis-server"), "--port", "0", "--unixsocket", path, "--save", ""]
        with running(command, Path(folder, "redis.log"), cwd=folder) as server:
            server.wait_for(path.exists, "Redis to listen")
            yield f"unix://{path}"


class Gateway:
    def __init__(self, url, token, data_dir, redis_url=None):
        self.url, self.token, self.data_dir = url, token, data_dir
        self.redis = redis_url and redis.Redis.from_url(redis_url, decode_responses=True)

    def call(self, method, path, body=None):
        """Send a request that must succeed, and return its JSON."""
        headers = {"Authorization": f"token {self.token}"}
        reply = requests.request(
            method, self.url + path, json=body, headers=headers, timeout=PATIENCE
        )
        assert reply.ok, f"{method} {path}: {reply.status_code} {reply.text}"
        return reply.json() if reply.content else None

    def session(self, session_id):
        return self.call("GET", f"/v1/sessions/{session_id}")

    def delete_sessions(self):
        for session in self.call("GET", "/v1/sessions")["sessions"]:
            self.call("DELETE", f"/v1/sessions/{session['id']}")

    def sandbox_processes(self):
        """The ids of the host's processes that belong to this gateway's sandboxes."""
        mark, found = os.fsencode(self.data_dir / "sandboxes"), []
        for command_line in Path("/proc").glob("[0-9]*/cmdline"):
            with suppress(OSError):
                if mark in command_line.read_bytes():
                    found.append(int(command_line.parent.name))
        return found


def prepare(folder):
    """Return the program under test, and a data folder for it in folder."""
    binary, rootfs = os.environ.get("CELLBLOCK_BIN"), os.environ.get("CELLBLOCK_TEST_ROOTFS")
    assert binary and rootfs, "run the tests with `make test`, or under scripts/with-env.sh"
    data_dir = folder / "data"
    if not data_dir.exists():
        data_dir.mkdir()
        (data_dir / "images").symlink_to(Path(rootfs).parents[2])  # spares a copy of the image
        # The Go tests' template, which they may be making; without it the gateway builds its own.
        with suppress(OSError), open(f"{binary}.template.lock") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            shutil.copytree(f"{binary}.template", data_dir / "snapshots", copy_function=os.link)
    return binary, data_dir


def await_url(server):
    listening = server.wait_for(
        lambda: re.search(r"Cellblock is listening on (\S+)\n", server.output()),
        "the gateway to listen",
    )
    return listening[1].rstrip("/")


@contextmanager
def start_gateway(folder, *flags):
    """Yield a gateway on its own Redis, with its data and log in folder."""
    (binary, data_dir), token = prepare(folder), secrets.token_hex(16)
    with start_redis() as redis_url:
        command = [binary, "serve", "--listen", "127.0.0.1:0", "--token", token]
        command += ["--data-dir", data_dir, "--redis", redis_url, *flags]
        with running(command, folder / "gateway.log") as server:
            gateway = Gateway(await_url(server), token, data_dir, redis_url)
            try:
                yield gateway
            finally:
                gateway.delete_sessions()
    assert "DATA RACE" not in server.output(), server.output()
    assert server.popen.returncode == 0, server.output()
    shutil.rmtree(data_dir)
