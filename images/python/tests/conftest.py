import contextlib
import json
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import KernelManager

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

TIMEOUT = 120


@dataclass
class Result:
    reply: dict
    outputs: list

    @property
    def content(self):
        return self.reply["content"]

    @property
    def report(self):
        return self.reply["metadata"].get("cellblock", {})

    @property
    def set(self):
        return {v["name"]: v for v in self.report.get("variables", {}).get("set", [])}

    @property
    def removed(self):
        return self.report.get("variables", {}).get("removed", [])

    @property
    def text(self):
        return "".join(m["content"]["text"] for m in self.outputs if m["msg_type"] == "stream")

    @property
    def bundles(self):
        return [m["content"]["data"] for m in self.outputs if "data" in m["content"]]


class Kernel:
    """A real kernel, started through launch.py."""

    def __init__(self, home, launcher, identity=None):
        self.home = home
        self.manager = KernelManager(transport="ipc", ip=f"{home}/socket")
        argv = [sys.executable, *launcher, "-f", "{connection_file}"]
        self.manager._kernel_spec = KernelSpec(argv=argv, language="python")
        env = {"HOME": home, "PATH": os.environ["PATH"], "LANG": "C.UTF-8"}
        self.manager.start_kernel(cwd=home, env=env)
        self.client = self.manager.client()
        if identity:
            self.client.session.session = identity
        self.client.start_channels(hb=False)

    def send(self, msg_type, content, metadata=None, subshell=None):
        message = self.client.session.msg(msg_type, content, metadata=metadata)
        if subshell:
            message["header"]["subshell_id"] = subshell
        self.client.shell_channel.send(message)
        return message["header"]["msg_id"]

    def start(self, code, describe=False, subshell=None, **options):
        content = {"code": code, "silent": False, "stop_on_error": False, "allow_stdin": True}
        metadata = {"cellblock": {"describe": True}} if describe else {}
        return self.send("execute_request", content | options, metadata, subshell)

    def next_output(self, request):
        while True:
            message = self.client.get_iopub_msg(timeout=TIMEOUT)
            if message["parent_header"].get("msg_id") == request:
                return message

    def await_print(self, request):
        while (message := self.next_output(request))["msg_type"] != "stream":
            pass
        return message

    def finish(self, request):
        reply = self.client.get_shell_msg(timeout=TIMEOUT)
        while reply["parent_header"]["msg_id"] != request:
            reply = self.client.get_shell_msg(timeout=TIMEOUT)
        outputs = []
        while (message := self.next_output(request))["content"].get("execution_state") != "idle":
            if message["msg_type"] not in ("status", "execute_input"):
                outputs.append(message)
        return Result(reply, outputs)

    def run(self, code, status="ok", **options):
        result = self.finish(self.start(code, **options))
        assert result.content["status"] == status, result.content
        return result

    def value(self, expression):
        code = f"print(__import__('json').dumps({expression}))"
        return json.loads(self.run(code, store_history=False).text)

    def op(self, op, status="ok", **arguments):
        result = self.finish(self.send("cellblock_request", {"op": op, **arguments}))
        assert result.reply["msg_type"] == "cellblock_reply"
        assert result.content["status"] == status, result.content
        assert result.outputs == []
        return result


@contextlib.contextmanager
def started(launcher=(str(ROOT / "launch.py"),)):
    # Not pytest's folder, whose path can be too long for a socket.
    with tempfile.TemporaryDirectory() as home:
        kernel = Kernel(home, launcher)
        try:
            kernel.client.wait_for_ready(timeout=TIMEOUT)
            yield kernel
        finally:
            kernel.client.stop_channels()
            kernel.manager.shutdown_kernel(now=True)


@pytest.fixture
def start_kernel():
    with contextlib.ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(started(*arguments))


@pytest.fixture(scope="session")
def shared_kernel():
    with started() as kernel:
        yield kernel


@pytest.fixture
def kernel(shared_kernel):
    shared_kernel.run("%reset -f")
    return shared_kernel


@pytest.fixture
def launch_path():
    return str(ROOT / "launch.py")
