"""The server whose port is measured, in a sandbox and on the host alike."""

import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PIECE = bytes(range(256)) * 4096


class Handler(BaseHTTPRequestHandler):
    """GET /N gives N bytes, and POST says how many it was sent."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def begin(self, size: int, start: bytes) -> None:
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % size + start)

    def do_GET(self) -> None:
        size = int(self.path[1:])
        pieces, rest = divmod(size, len(PIECE))
        self.begin(size, PIECE[:rest])
        for _ in range(pieces):
            self.wfile.write(PIECE)

    def do_POST(self) -> None:
        size, count = int(self.headers["Content-Length"]), 0
        while count < size and (piece := self.rfile.read(min(size - count, len(PIECE)))):
            count += len(piece)
        self.begin(len(str(count)), str(count).encode())


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
    print(f"port {server.server_port}", flush=True)
    server.serve_forever()
