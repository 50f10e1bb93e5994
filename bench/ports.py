"""Benchmarks of a session's port, against the same server on the host."""

import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

from clients import PATIENCE, expect
from port_server import PIECE
from report import Row, duration, figure, interleave, megabytes, percentile, timed
from servers import Bench, running, wait_for

SERVER = Path(__file__).with_name("port_server.py")
HOST = "the same server on the host"
MOST_ADDED = 0.002  # seconds
LEAST_RATE = 100e6  # bytes a second


class Visitor:
    """One connection, which is kept alive."""

    def __init__(self, address: str, headers: dict[str, str]) -> None:
        self.connection, self.headers = HTTPConnection(address, timeout=PATIENCE), headers

    def close(self) -> None:
        self.connection.close()

    def small(self) -> None:
        self.connection.request("GET", "/100", headers=self.headers)
        expect(self.connection.getresponse().read(), PIECE[:100])

    def download(self, pieces: int) -> None:
        self.connection.request("GET", f"/{pieces * len(PIECE)}", headers=self.headers)
        reply, piece = self.connection.getresponse(), bytearray(len(PIECE))
        right = sum(reply.readinto(piece) == len(PIECE) and piece == PIECE for _ in range(pieces))
        expect(right, pieces)

    def upload(self, pieces: int) -> None:
        size = str(pieces * len(PIECE))
        headers = self.headers | {"Content-Length": size}
        self.connection.request("POST", "/", [PIECE] * pieces, headers)
        expect(self.connection.getresponse().read().decode(), size)


def compare(bench: Bench, visitors: list[Visitor]) -> Iterator[Row]:
    def measure(rounds: int, step: Callable[[Visitor], None], block: int = 1) -> list[list[float]]:
        bench.await_quiet()
        turns = [partial(timed, partial(step, visitor)) for visitor in visitors]
        return interleave(rounds, *turns, block=block)

    samples = measure(bench.size(10, 1), Visitor.small, block=100)
    for percent in 50, 99:
        ours, theirs = (percentile(side, percent) for side in samples)
        name = f"A small request to a private port, p{percent}"
        row = Row(name, duration(ours), HOST, duration(theirs), f"{duration(ours - theirs)} more")
        if percent == 50:
            row.target = f"at most {duration(MOST_ADDED)} more"
            row.holds = ours - theirs <= MOST_ADDED
        yield row

    pieces = bench.size(256, 4)
    for name, transfer in ("Download from", Visitor.download), ("Upload to", Visitor.upload):
        samples = measure(bench.size(5, 1), partial(transfer, pieces=pieces))
        ours, theirs = (pieces * len(PIECE) / median(side) for side in samples)
        row = Row(f"{name} a port", f"{megabytes(ours)}/s", HOST, f"{megabytes(theirs)}/s")
        row.ratio = f"{figure(ours / theirs)}× as fast"
        row.target, row.holds = f"at least {megabytes(LEAST_RATE)}/s", ours >= LEAST_RATE
        yield row


def ports(bench: Bench) -> Iterator[Row]:
    server = bench.cellblock
    command = [sys.executable, str(SERVER), "0"]
    with server.kernel() as kernel, running(command, bench.new_folder() / "log") as logged:
        argv = ["python3", "-c", SERVER.read_text(), "8000"]
        server.post(kernel.id, "commands", argv=argv, background=True)
        opened = partial(server.post, kernel.id, "ports", port=8000)
        port = wait_for(lambda: port if (port := opened())["listening"] else None, "the server")
        headers = {"Host": urlsplit(port["url"]).netloc, "Cellblock-Secret": port["secret"]}
        plain = "127.0.0.1:" + logged(r"port (\d+)\n")
        with (
            closing(Visitor(server.address, headers)) as ours,
            closing(Visitor(plain, {})) as theirs,
        ):
            yield from compare(bench, [ours, theirs])
