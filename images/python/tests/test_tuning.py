"""Tuned and stock kernels side by side. A stand-in plays the guest's end of the direct channel."""

import json
import mmap
import os
import queue
import random
import socket
import tempfile
import threading
from pathlib import Path

import pytest
from cellblock_kernel.channel import encode, take_records
from conftest import ROOT, TIMEOUT, Kernel

CELLS = json.loads(Path(__file__).with_name("cells.json").read_text())
RING_BYTES = 1000  # Small, so that it wraps and fills often.
LAUNCH = """
import json, os, runpy, sys
fields = json.load(open(sys.argv[-1])) | {{"cellblock_socket": "direct"}}
with open(sys.argv[-1], "w") as file: json.dump(fields, file)
os.environ["CELLBLOCK_TUNING"] = {mode!r}
runpy.run_path({path!r}, run_name="__main__")
"""


class StandIn:
    def __init__(self, kernel, listener):
        self.client, self.direct = kernel.client, True
        self.requests, _ = listener.accept()
        self.bell, rope = os.pipe()
        shared = os.open(f"{kernel.home}/ring", os.O_RDWR | os.O_CREAT)
        os.ftruncate(shared, 64 + RING_BYTES)
        self.memory = memoryview(mmap.mmap(shared, 0))
        socket.send_fds(self.requests, [b"1"], [rope, shared])
        os.close(rope)
        os.close(shared)
        self.queues = {name: queue.Queue() for name in ("shell", "iopub", "stdin")}
        for name, messages in self.queues.items():
            setattr(self.client, f"get_{name}_msg", messages.get)
        self.send_stock, self.client.shell_channel.send = self.client.shell_channel.send, self.send
        threading.Thread(target=self.read, daemon=True).start()

    def send(self, *messages):
        if not self.direct:
            return self.send_stock(*messages)
        records = [encode(self.client.session.serialize(m)[2:]) for m in messages]
        self.requests.sendall(b"".join(records))

    def read(self):
        unread, words, ring = bytearray(), self.memory[:64].cast("Q"), self.memory[64:]
        with self.requests, open(self.bell, "rb", buffering=0) as bell:
            while True:
                words[2] = 1
                if words[0] == words[1] and not bell.read(256):
                    return
                at = words[1] % RING_BYTES
                data = bytes(ring[at : at + words[0] - words[1]])
                words[1] += len(data)
                unread += data
                for kind, *parts in take_records(unread):
                    if kind == b"zeromq":
                        self.direct = False
                        continue
                    if kind == b"text":
                        name, text = (part.decode(errors="replace") for part in parts[2:])
                        parts[2:] = "{}", json.dumps({"name": name, "text": text})
                    names = ("header", "parent_header", "metadata", "content")
                    message = dict(zip(names, map(json.loads, parts[:4]), strict=True))
                    message["msg_type"] = message["header"]["msg_type"]
                    self.queues["iopub" if kind == b"text" else kind.decode()].put(message)


@pytest.fixture(scope="module", params=["on", "off"])
def kernel(request):
    script = LAUNCH.format(mode=request.param, path=str(ROOT / "launch.py"))
    with tempfile.TemporaryDirectory() as home, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{home}/direct")
        listener.listen()
        listener.settimeout(TIMEOUT)
        kernel = Kernel(home, ["-c", script], identity="cellblock")
        try:
            if request.param == "on":
                StandIn(kernel, listener)
            else:
                kernel.client.wait_for_ready(timeout=TIMEOUT)
            said = kernel.finish(kernel.send("kernel_info_request", {})).content["cellblock_tuning"]
            assert said["on"] == (request.param == "on"), said
            yield kernel
        finally:
            kernel.client.stop_channels()
            kernel.manager.shutdown_kernel(now=True)


def control(kernel, msg_type, content):
    kernel.client.control_channel.send(kernel.client.session.msg(msg_type, content))
    return kernel.client.get_control_msg(timeout=TIMEOUT)["content"]


def test_cells(kernel):
    for cell in CELLS:
        seen = {"stdout": "", "stderr": ""}
        request = kernel.start(cell["code"])
        outputs = []
        if cell["code"].endswith("input();"):  # It waits for another thread to pass its text on.
            kernel.client.get_stdin_msg(timeout=TIMEOUT)
            outputs.append(kernel.await_print(request))
            kernel.client.input("")
        result = kernel.finish(request)
        for message in outputs + result.outputs:
            seen[message["content"]["name"]] += message["content"]["text"]
        assert result.content["status"] == "ok"
        assert cell | seen == cell


def test_input_control_and_interrupt_in_one_cell(kernel):
    request = kernel.start("import time; print(input())\nwhile True: time.sleep(0.01)")
    kernel.client.get_stdin_msg(timeout=TIMEOUT)
    kernel.client.input("typed")
    kernel.await_print(request)  # Only the timer sends it.
    assert control(kernel, "kernel_info_request", {})["status"] == "ok"
    kernel.manager.interrupt_kernel()
    assert kernel.finish(request).content["ename"] == "KeyboardInterrupt"


def test_a_timer_that_rings_before_its_setter_goes_on_is_set_again(kernel):
    request = kernel.start("""
import sys, time
thread = sys.stdout.pub_thread
def schedule_and_stall(work):
    del thread.schedule
    thread.schedule(work)
    time.sleep(0.5)
time.sleep(0.3)
thread.schedule = schedule_and_stall
sys.stdout.write("first")
sys.stdout.write("second")
while True: time.sleep(0.01)""")
    while "second" not in kernel.next_output(request)["content"].get("text", ""):
        pass
    kernel.manager.interrupt_kernel()
    assert kernel.finish(request).content["ename"] == "KeyboardInterrupt"


def test_an_error_aborts_what_waits_behind_it(kernel):
    failing = kernel.start("import time; input(); time.sleep(0.5); 1 / 0", stop_on_error=True)
    waiting = kernel.start("1")
    kernel.client.get_stdin_msg(timeout=TIMEOUT)
    kernel.client.input("")
    statuses = [kernel.finish(request).content["status"] for request in (failing, waiting)]
    assert statuses == ["error", "aborted"]
    assert kernel.value("6 * 7") == 42


def test_the_debugger_stops_at_a_breakpoint(kernel):
    def debug(command, **arguments):
        content = {"type": "request", "seq": 1, "command": command, "arguments": arguments}
        reply = control(kernel, "debug_request", content)
        assert reply["success"], reply
        return reply.get("body")

    debug("initialize", adapterID="test", linesStartAt1=True, pathFormat="path")
    debug("attach")
    code = "a = 1\nprint(a + 1)"
    path = debug("dumpCell", code=code)["sourcePath"]
    debug("setBreakpoints", source={"path": path}, breakpoints=[{"line": 2}])
    debug("configurationDone")
    for cell in (code, "breakpoint()\nprint(2)"):
        request = kernel.start(cell)
        while (event := kernel.client.get_iopub_msg(timeout=TIMEOUT)["content"]).get(
            "event"
        ) != "stopped":
            pass
        debug("continue", threadId=event["body"]["threadId"])
        assert kernel.finish(request).text == "2\n"
    debug("disconnect", restart=False, terminateDebuggee=False)
    kernel.run("breakpoint()", status="error", allow_stdin=False)  # It is pdb's again.


def test_a_subshell_runs_beside_a_cell(kernel):
    subshell = control(kernel, "create_subshell_request", {})["subshell_id"]
    kernel.run("import threading; go = threading.Event()")
    main = kernel.start("print(flush=True); go.wait(); print('main')")
    kernel.await_print(main)
    assert kernel.run("print('beside')", subshell=subshell).text == "beside\n"
    kernel.start("go.set()", subshell=subshell, silent=True)
    assert kernel.finish(main).text == "main\n"


def test_records_survive_any_cutting():
    rng = random.Random(7)
    records = [
        [rng.randbytes(rng.randrange(40)) for _ in range(rng.randrange(6))] for _ in range(300)
    ]
    data, unread, seen = b"".join(map(encode, records)), bytearray(), []
    while data:
        cut = rng.randrange(1, 90)
        unread += data[:cut]
        data = data[cut:]
        seen += take_records(unread)
    assert (seen, unread) == (records, b"")
