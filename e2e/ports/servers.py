"""Servers for a cell to start."""

import hashlib
import json
import socket
import threading
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

name = "first"
go_on = threading.Event()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        if key := self.headers["Sec-WebSocket-Key"]:
            digest = hashlib.sha1(f"{key}258EAFA5-E914-47DA-95CA-C5AB0DC85B11".encode()).digest()
            accept = ("Sec-WebSocket-Accept", b64encode(digest).decode())
            self.begin(101, ("Upgrade", "websocket"), ("Connection", "Upgrade"), accept)
            while len(head := self.rfile.read(6)) == 6:  # echoes short frames
                data = bytes(
                    b ^ head[2 + i % 4] for i, b in enumerate(self.rfile.read(head[1] & 127))
                )
                self.wfile.write(bytes([head[0], len(data)]) + data)
        elif path == "/stream":
            self.begin(200, ("Connection", "close"))
            self.wfile.write(b"one\n")
            go_on.wait()
            self.wfile.write(b"two\n")
        elif path == "/headers":
            self.begin(200, ("Content-Length", "0"), *parse_qsl(query))
        else:
            headers = {key.lower(): value for key, value in self.headers.items()}
            self.answer(json.dumps({"path": self.path, "name": name, "headers": headers}).encode())

    def do_POST(self) -> None:
        self.answer(self.rfile.read(int(self.headers["Content-Length"])))

    def begin(self, status: int, *headers: tuple[str, str]) -> None:
        self.send_response(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()

    def answer(self, body: bytes) -> None:
        self.begin(200, ("Content-Length", str(len(body))))
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


def serve_http(port: int, host: str = "127.0.0.1") -> None:
    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        request_queue_size = 512

    threading.Thread(target=Server((host, port), Handler).serve_forever, daemon=True).start()


def serve_reversed(port: int) -> None:
    """It answers only once its client has ended its own side."""
    listener = socket.create_server(("127.0.0.1", port))

    def serve() -> None:
        while True:
            with listener.accept()[0] as connection, connection.makefile("rb") as incoming:
                connection.sendall(incoming.read()[::-1])

    threading.Thread(target=serve, daemon=True).start()
