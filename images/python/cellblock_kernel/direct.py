"""Sends a kernel's messages straight to the guest, from whichever thread makes them.

ZeroMQ's sockets stay open for what is rare: control, answers to input(), the debugger, subshells.
"""

import json
import mmap
import os
import threading
import time
from datetime import datetime, timezone
from typing import TYPE_CHECKING, Any

from jupyter_client._version import protocol_version
from jupyter_client.jsonutil import json_default, parse_date

from .channel import Bytes, Channel, encode
from .descriptors import MARK
from .textfile import TextFile, encode_text

if TYPE_CHECKING:
    from .streams import Stream

GUEST = b"cellblock"  # Its identity on ZeroMQ's sockets.
_CHILD_WAIT = 0.002
_encode_json = json.JSONEncoder(
    default=json_default, ensure_ascii=False, allow_nan=False, separators=(",", ":")
).encode


class Request(list[bytes]):
    """The parts of a request that came directly."""


def _date(text: Any) -> Any:
    try:
        return datetime.fromisoformat(text.replace("Z", "+00:00"))
    except ValueError:
        return parse_date(text)


class Direct:
    def __init__(self, app: Any, channel: Channel) -> None:
        self.channel = channel
        self.streams: list[Stream] = []
        if TextFile.descriptors is not None:
            TextFile.descriptors.lock = channel.lock  # Two could be taken in either order.
        self._app, self._session, self._iopub = app, app.session, app.iopub_thread
        self._iopub_sockets = (app.iopub_thread, app.iopub_socket)
        self._pid = os.getpid()
        self._parent: tuple[object, bytes] = (None, b"")  # The latest, and its JSON.
        self._child_spoke = mmap.mmap(-1, 1)  # Shared with forked children.

        session = self._session
        self._stock_send, session.send = session.send, self._send
        self._stock_header, session.msg_header = session.msg_header, self._header
        self._stock_identities = session.feed_identities
        session.feed_identities = self._feed_identities
        self._stock_deserialize, session.deserialize = session.deserialize, self._deserialize
        self._stock_publish, self._iopub._really_send = self._iopub._really_send, self._publish

    def _feed_identities(self, parts: Any, copy: bool = True) -> Any:
        if type(parts) is Request:
            return [GUEST], parts
        return self._stock_identities(parts, copy)

    def _deserialize(self, parts: Any, content: bool = True, copy: bool = True) -> Any:
        if type(parts) is not Request:
            return self._stock_deserialize(parts, content, copy)
        header, parent, metadata, body = [json.loads(p.decode(errors="replace")) for p in parts[:4]]
        for fields in (header, parent):
            if isinstance(fields.get("date"), str):
                fields["date"] = _date(fields["date"])
        self._parent = (header, parts[0])
        return {
            "header": header,
            "msg_id": header["msg_id"],
            "msg_type": header["msg_type"],
            "parent_header": parent,
            "metadata": metadata,
            "content": body if content else parts[3],
            "buffers": [memoryview(part) for part in parts[4:]],
            "direct": True,
        }

    def _header(self, msg_type: str) -> Any:
        if self.channel.in_child:
            return self._stock_header(msg_type)
        session = self._session
        number = session.message_count
        session.message_count = number + 1
        return {
            "msg_id": f"{session.session}_{self._pid}_{number}",
            "msg_type": msg_type,
            "username": session.username,
            "session": session.session,
            "date": datetime.now(timezone.utc),
            "version": protocol_version,
        }

    def _pack(self, value: Any) -> bytes:
        if not value:
            return b"{}"
        if isinstance(value, bytes):
            return value
        try:
            text = value if isinstance(value, str) else _encode_json(value)
            return text.encode(errors="surrogateescape")
        except (TypeError, ValueError):
            pass  # Or a failure below would show this one's traceback too.
        return bytes(self._session.pack(value))  # It repairs what it can, and warns.

    def _pack_parent(self, parent: Any) -> bytes:
        known, packed = self._parent
        if parent is not known:
            packed = self._pack(parent)
            self._parent = (parent, packed)
        return packed

    def send_text(self, name: str, text: str, parent: dict[str, Any]) -> None:
        """Send a stream's bare text. The guest joins texts, and is quicker at making JSON."""
        headers = self._pack(self._header("stream")), self._pack_parent(parent)
        self.channel.send(encode((b"text", *headers, name.encode(), encode_text(text))))

    def _route(self, stream: Any, ident: Any) -> bytes | None:
        if self.channel.in_child or stream is None:
            return None
        if stream in self._iopub_sockets:
            return b"iopub"
        if ident != [GUEST] or stream is self._app.kernel.control_stream:
            return None
        return b"stdin" if stream is self._app.stdin_socket else b"shell"

    def _send(
        self,
        stream: Any,
        msg_or_type: Any,
        content: Any = None,
        parent: Any = None,
        ident: Any = None,
        buffers: Any = None,
        track: bool = False,
        header: Any = None,
        metadata: Any = None,
    ) -> Any:
        route = self._route(stream, ident)
        if route is None:
            return self._stock_send(
                stream, msg_or_type, content, parent, ident, buffers, track, header, metadata
            )
        message = msg_or_type
        if isinstance(message, str):
            message = self._session.msg(message, content, parent, header, metadata)
        kind, content = message["header"]["msg_type"], message.get("content")
        parts: list[Bytes] = [
            route,
            self._pack(message["header"]),
            self._pack_parent(message["parent_header"]),
            self._pack(message["metadata"]),
            self._pack(content),
        ]
        for buffer in buffers or message.get("buffers") or ():
            view = memoryview(buffer)
            if not view.contiguous:
                raise ValueError("a message's buffers must be contiguous")
            parts.append(view.cast("B") if view.c_contiguous and view.nbytes else view.tobytes("A"))

        if kind not in ("status", "execute_input", MARK):
            self._collect_output()
        is_awaited = route == b"stdin" or kind == MARK or content == {"execution_state": "idle"}
        self.channel.send(encode(parts), urgent=is_awaited)
        return message

    def _collect_output(self) -> None:
        """Send what C code, subprocesses and forked children have written so far."""
        if self._child_spoke[0] and threading.current_thread() is not self._iopub.thread:
            self._child_spoke[0] = 0
            time.sleep(_CHILD_WAIT)  # For ZeroMQ's own thread to take it from the socket.
            relayed = threading.Event()
            self._iopub.schedule(self._iopub._pipe_in.flush)
            self._iopub.schedule(relayed.set)
            relayed.wait(10)
        if TextFile.descriptors is not None:
            TextFile.descriptors.collect()
        for stream in self.streams:
            stream.flush()

    def _publish(self, frames: Any, *args: Any, **kwargs: Any) -> None:
        """Take what reaches the iopub thread already serialized, as a child's output does."""
        if self.channel.in_child:
            self._stock_publish(frames, *args, **kwargs)
            self._child_spoke[0] = 1
            return
        frames = [bytes(frame) for frame in frames]
        if b"<IDS|MSG>" in frames:
            self.channel.send(encode([b"iopub", *frames[frames.index(b"<IDS|MSG>") + 2 :]]))
