"""A Jupyter kernel for Bash, JavaScript or TypeScript: small_kernel.py LANGUAGE CONNECTION_FILE.

The code runs in a child, the interpreter, which keeps the state. This process speaks the protocol
and reads the child's output, so it answers whatever the code does. The child takes requests on one
pipe, and on another sends events, each a line of JSON with a `type`. `done` ends a cell.
"""

import codecs
import contextlib
import datetime
import hmac
import json
import os
import re
import secrets
import select
import shlex
import signal
import subprocess
import sys
import time
import uuid
from typing import Any

import zmq

DELIMITER = b"<IDS|MSG>"
READ_BYTES = 1 << 16
# No pipe holds more, so this much is all that was written before an event.
PIPE_BYTES = 1 << 20
HELD_MESSAGES = 16
NUDGE_MS = 200

Json = dict[str, Any]


class Interpreter:
    """The child. It has a process group of its own, so only a running cell is interrupted."""

    def __init__(self) -> None:
        self.requests, self.their_requests = self.pipe_to_child()
        self.events, self.their_events = os.pipe()
        self.stdout, self.their_stdout = os.pipe()
        self.stderr, self.their_stderr = os.pipe()

    @staticmethod
    def pipe_to_child() -> tuple[int, int]:
        theirs, ours = os.pipe()
        return ours, theirs

    def start(self, argv: list[str], stdin: int, stderr: int, *others: int) -> None:
        # Its stdout and stderr stay open here too, so that they never read as ended.
        self.process = subprocess.Popen(
            argv,
            stdin=stdin,
            stdout=self.their_stdout,
            stderr=stderr,
            pass_fds=(self.their_events, *others),
            preexec_fn=os.setpgrp,
        )
        os.close(self.their_requests)

    def await_ready(self) -> None:
        """Wait for the first event. Until then an interrupt would kill the child."""
        while not select.select([self.events], [], [], NUDGE_MS / 1000)[0]:
            if self.process.poll() is not None:
                os.write(self.their_stderr, b"\n")
                sys.exit(os.read(self.stderr, READ_BYTES).decode(errors="replace"))
        os.read(self.events, READ_BYTES)

    def send(self, line: str) -> None:
        data = memoryview(f"{line}\n".encode(errors="replace"))
        with contextlib.suppress(BrokenPipeError):  # Its end is noticed by itself.
            while data:
                data = data[os.write(self.requests, data) :]

    def run(self, number: int, code: str, env: dict[str, str]) -> None:
        raise NotImplementedError

    def nudge(self, number: int) -> None:
        """Help an interrupted cell that has not ended yet."""
        raise NotImplementedError

    def reseed(self) -> None:
        raise NotImplementedError


class Bash(Interpreter):
    """An interactive shell, since only that gives up its commands at SIGINT and lives on."""

    def __init__(self, language: str) -> None:
        super().__init__()
        self.code = os.memfd_create("cell")
        argv = ["/bin/bash", "--norc", "--noprofile", "--noediting", "+m", "+H", "-i"]
        # Only a cell gets the real stdout and stderr, so no prompt shows. Those wait at 56 and 59,
        # with the code at 57 and the events at 58, above the numbers that scripts use.
        self.start(argv, self.their_requests, subprocess.DEVNULL, self.code, self.their_stderr)
        self.send(f"""
            set +o history +m; unset HISTFILE TMOUT
            exec 56>&1 >/dev/null 57<&{self.code} 58>&{self.their_events} 59>&{self.their_stderr}
            exec {self.code}<&- {self.their_events}>&- {self.their_stderr}>&-
            __cellblock_done() {{
                builtin printf '{{"type": "done", "number": %d, "status": %d}}\\n' $1 $? >&58
                builtin set +e
            }}
            readonly -f __cellblock_done; __cellblock_done 0""")

    def run(self, number: int, code: str, env: dict[str, str]) -> None:
        for name in env:
            if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", name):
                raise ValueError(f"{name!r} can't name a variable of Bash's")
        os.ftruncate(self.code, 0)
        os.pwrite(self.code, code.encode(errors="replace"), 0)
        settings = " ".join(f"{name}={shlex.quote(value)}" for name, value in env.items())
        self.send(f"{settings} \\. /dev/fd/57 </dev/null >&56 2>&59 56>&- 58>&- 59>&-")
        self.nudge(number)

    def nudge(self, number: int) -> None:
        # An interrupt can take this line with it.
        self.send(f"\n__cellblock_done {number}")

    def reseed(self) -> None:
        self.send(f"RANDOM={secrets.randbits(31)}")


class Node(Interpreter):
    def __init__(self, language: str) -> None:
        super().__init__()
        self.nudges, their_nudges = self.pipe_to_child()
        argv = [
            "/usr/bin/node",
            "--v8-pool-size=1",  # Threads count against the limit on processes.
            "--no-force-async-hooks-checks",  # Ending busy code would trip them.
            "--disable-warning=ExperimentalWarning",
            os.path.join(os.path.dirname(__file__), "node.cjs"),
            language,
            *map(str, (self.their_requests, self.their_events, their_nudges)),
        ]
        self.start(argv, subprocess.DEVNULL, self.their_stderr, self.their_requests, their_nudges)

    def run(self, number: int, code: str, env: dict[str, str]) -> None:
        self.send(json.dumps({"number": number, "code": code, "env": env}))

    def nudge(self, number: int) -> None:
        os.write(self.nudges, b".")
        os.kill(self.process.pid, signal.SIGINT)  # The first may have come before the cell.

    def reseed(self) -> None:
        self.send(json.dumps({"seed": [secrets.randbits(32) for _ in range(4)]}))


LANGUAGES = {"bash": (Bash, ".sh"), "javascript": (Node, ".js"), "typescript": (Node, ".ts")}


class Connection:
    """The kernel's sockets."""

    def __init__(self, path: str) -> None:
        with open(path, encoding="utf-8") as file:
            settings = json.load(file)
        self.key, self.session = settings["key"].encode(), str(uuid.uuid4())
        self.context = zmq.Context()
        separator = "-" if settings["transport"] == "ipc" else ":"

        def bind(name: str, kind: int) -> "zmq.Socket[bytes]":
            socket: zmq.Socket[bytes] = self.context.socket(kind)
            if kind == zmq.XPUB:  # Code that prints too fast waits, and nothing is dropped.
                socket.set(zmq.XPUB_NODROP, 1)
                socket.set(zmq.SNDHWM, HELD_MESSAGES)
            port = settings[f"{name}_port"]
            socket.bind(f"{settings['transport']}://{settings['ip']}{separator}{port}")
            return socket

        self.iopub = bind("iopub", zmq.XPUB)
        self.shell, self.control, self.stdin, self.heart = (
            bind(name, zmq.ROUTER) for name in ("shell", "control", "stdin", "hb")
        )

    def sign(self, parts: list[bytes]) -> bytes:
        return hmac.new(self.key, b"".join(parts), "sha256").hexdigest().encode()

    def receive(self, socket: "zmq.Socket[bytes]") -> Json | None:
        frames = socket.recv_multipart()
        at = frames.index(DELIMITER) if DELIMITER in frames else len(frames)
        parts = frames[at + 2 : at + 6]
        if len(parts) < 4 or not hmac.compare_digest(frames[at + 1], self.sign(parts)):
            return None
        header, _, metadata, content = map(json.loads, parts)
        request = {"header": header, "metadata": metadata, "content": content}
        return request | {"socket": socket, "to": frames[:at]}

    def encode(self, kind: str, content: Json, request: Json) -> list[bytes]:
        header = {
            "msg_id": str(uuid.uuid4()),
            "msg_type": kind,
            "session": self.session,
            "username": "kernel",
            "date": datetime.datetime.now(datetime.timezone.utc).isoformat(),
            "version": "5.3",
        }
        parts = [json.dumps(part).encode() for part in (header, request["header"], {}, content)]
        return [DELIMITER, self.sign(parts), *parts]

    def publish(self, kind: str, content: Json, request: Json) -> None:
        self.iopub.send_multipart(self.encode(kind, content, request))

    def reply(self, content: Json, request: Json) -> None:
        kind = request["header"]["msg_type"].replace("_request", "_reply")
        request["socket"].send_multipart(request["to"] + self.encode(kind, content, request))
        self.publish("status", {"execution_state": "idle"}, request)


class Kernel:
    def __init__(self, language: str, connection_file: str) -> None:
        self.language = language
        self.child: Interpreter = LANGUAGES[language][0](language)
        self.child.await_ready()
        self.connection = Connection(connection_file)
        self.decoders = {
            fd: (name, codecs.getincrementaldecoder("utf-8")("replace"))
            for fd, name in ((self.child.stdout, "stdout"), (self.child.stderr, "stderr"))
        }
        self.signals, wakeup = os.pipe()
        for fd in (*self.decoders, self.child.events, wakeup):
            os.set_blocking(fd, False)
        signal.set_wakeup_fd(wakeup)
        for number in (signal.SIGINT, signal.SIGCHLD):
            signal.signal(number, lambda *_: None)
        self.cell: Json = {"header": {}}  # The latest, which gets all output.
        self.count = self.number = 0
        self.is_running = self.is_interrupted = False
        self.nudged = 0.0
        self.unread_events = bytearray()

    def serve(self) -> None:
        connection, poller = self.connection, zmq.Poller()
        sockets = (connection.control, connection.heart)
        for source in (*self.decoders, self.child.events, self.signals, *sockets):
            poller.register(source, zmq.POLLIN)
        while self.child.process.poll() is None:
            poller.register(connection.shell, 0 if self.is_running else zmq.POLLIN)
            ready = dict(poller.poll(NUDGE_MS if self.is_interrupted else None))
            if self.is_interrupted:
                self.nudge_if_due()
            if self.signals in ready and signal.SIGINT in os.read(self.signals, READ_BYTES):
                self.interrupt()
            for fd in self.decoders.keys() & ready.keys():
                self.pass_output(fd)
            if self.child.events in ready:
                self.take_events()
            if connection.heart in ready:
                connection.heart.send_multipart(connection.heart.recv_multipart())
            for socket in (connection.control, connection.shell):
                if socket in ready and (request := connection.receive(socket)):
                    self.answer(request)
        self.follow_child(self.child.process.returncode)

    def interrupt(self) -> None:
        if self.is_running:
            self.is_interrupted, self.nudged = True, time.monotonic()
            os.killpg(self.child.process.pid, signal.SIGINT)

    def nudge_if_due(self) -> None:
        if time.monotonic() - self.nudged >= NUDGE_MS / 1000:
            self.nudged = time.monotonic()
            with contextlib.suppress(BrokenPipeError):
                self.child.nudge(self.number)

    def pass_output(self, fd: int) -> bool:
        name, decoder = self.decoders[fd]
        try:
            text = decoder.decode(os.read(fd, READ_BYTES))
        except BlockingIOError:
            return False
        if text:
            self.connection.publish("stream", {"name": name, "text": text}, self.cell)
        return True

    def pass_all_output(self) -> None:
        for fd in self.decoders:
            for _ in range(PIPE_BYTES // READ_BYTES):
                if not self.pass_output(fd):
                    break

    def take_events(self) -> None:
        data = os.read(self.child.events, PIPE_BYTES)
        self.unread_events += data
        if b"\n" not in data:
            return
        *lines, self.unread_events = self.unread_events.split(b"\n")
        self.pass_all_output()
        for line in lines:
            try:
                event = json.loads(line)
            except ValueError:  # It is empty, or an interrupt cut it short.
                continue
            if event["type"] != "done":
                content = {"data": event["data"], "metadata": {}}
                if event["type"] == "execute_result":
                    content["execution_count"] = self.count
                self.connection.publish(event["type"], content, self.cell)
            elif self.is_running and event["number"] == self.number:
                self.end_cell(event.get("error") or self.failure_of(event.get("status", 0)))

    def failure_of(self, status: int) -> Json | None:
        if status and self.is_interrupted:
            return failure("Interrupted", "The code was interrupted.")
        return failure("ExitStatus", str(status)) if status else None

    def end_cell(self, error: Json | None, payload: tuple[Json, ...] = ()) -> None:
        self.is_running = self.is_interrupted = False
        reply = {"status": "ok", "execution_count": self.count, "payload": payload}
        if error:
            self.connection.publish("error", error, self.cell)
            reply |= {"status": "error", **error}
        self.connection.reply(reply | {"user_expressions": {}}, self.cell)

    def answer(self, request: Json) -> None:
        self.connection.publish("status", {"execution_state": "busy"}, request)
        content = request["content"]
        reply: Json = {"status": "ok"}
        match request["header"]["msg_type"]:
            case "execute_request":
                self.begin_cell(request)
                return
            case "kernel_info_request":
                reply |= self.describe()
            case "interrupt_request":
                self.interrupt()
            case "shutdown_request":
                os.killpg(self.child.process.pid, signal.SIGKILL)
                reply |= content
            case "cellblock_request" if content.get("op") == "renew":
                if content.get("reseed"):
                    self.child.reseed()
            case kind:
                reply = {"status": "error", **failure("Unsupported", f"this kernel has no {kind}")}
        self.connection.reply(reply, request)

    def describe(self) -> Json:
        return {
            "protocol_version": "5.3",
            "implementation": "cellblock",
            "implementation_version": "1",
            "banner": "",
            "language_info": {"name": self.language, "file_extension": LANGUAGES[self.language][1]},
        }

    def begin_cell(self, request: Json) -> None:
        code = request["content"]["code"]
        self.cell, self.is_running = request, True
        self.number += 1
        self.count += not request["content"].get("silent")
        try:
            self.child.run(
                self.number, code, request["metadata"].get("cellblock", {}).get("env", {})
            )
        except ValueError as error:
            self.end_cell(failure("ValueError", str(error)))
            return
        # Only now would an interrupt find the cell.
        content = {"code": code, "execution_count": self.count}
        self.connection.publish("execute_input", content, request)

    def follow_child(self, status: int) -> None:
        """End as the interpreter did. If a cell told it to exit, that cell gets its answer."""
        self.pass_all_output()
        if self.is_running and status >= 0:
            self.end_cell(self.failure_of(status), ({"source": "ask_exit", "keepkernel": False},))
        self.connection.context.destroy(linger=1000)
        if status < 0:
            with contextlib.suppress(OSError):  # SIGKILL has no handler to remove.
                signal.signal(-status, signal.SIG_DFL)
            os.kill(os.getpid(), -status)
        sys.exit(status)


def failure(name: str, value: str) -> Json:
    return {"ename": name, "evalue": value, "traceback": [f"{name}: {value}"]}


if __name__ == "__main__":
    Kernel(*sys.argv[1:]).serve()
