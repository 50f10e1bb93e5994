"""Benchmarks of undo steps: what they take, and what they cost the cells around them."""

import time
from ast import literal_eval
from collections.abc import Iterator
from functools import partial
from statistics import median

from cells import JUPYTER, post_cell, round_trip
from clients import WebSocketKernel, expect
from footprint import disk_since, snapshot_files
from large import holding
from lifecycle import FIRST_CELL
from report import Row, amount, cost, duration, interleave, timed
from servers import Bench, Server

LIGHT_USE = [
    FIRST_CELL,
    "table['double'] = table['value'] * 2",
    "table.describe()",
    "def scaled(factor): return table['value'] * factor",
    "scaled(3).sum()",
]

# One cell, so that no step comes between a first time and a second.
WORK_TWICE = """
from time import perf_counter
def clocked(work):
    began = perf_counter()
    return work(), perf_counter() - began
[clocked(work) for work in (total, total, rewrite, rewrite)]"""
WORK_NAMES = "Read it all", "Read it again", "Rewrite it", "Rewrite it again"
MOST_WAIT = 0.3  # seconds


def atomic(bench: Bench) -> Iterator[Row]:
    server = bench.cellblock

    def turn(session: str, **options: bool) -> float:
        time.sleep(1)
        return timed(lambda: post_cell(server, session, **options))

    with server.kernel() as kernel:
        kernel.socket.close()
        post_cell(server, kernel.id)
        turns = partial(turn, kernel.id, atomic=True), partial(turn, kernel.id)
        ours, plain = map(median, interleave(bench.size(9, 2), *turns))
    yield cost("An atomic cell, a second after the cell before", ours, "a plain one", plain, 2)


def steps(bench: Bench) -> Iterator[Row]:
    server, count = bench.poolless, bench.size(20, 3)
    for cells, name in (LIGHT_USE[:1], "one cell"), (LIGHT_USE, "five cells"):
        before = snapshot_files(server)
        with server.kernel() as kernel:
            for code in cells:
                kernel.run(code)
                server.await_step(kernel.id)
            server.post(kernel.id, "hibernate")
            size = disk_since(server, before)
        yield amount(f"Disk for a sleeping session of {name}, with its steps", size, 2e6)

    for data in bench.data_sets:
        before = snapshot_files(server)
        with holding(bench, server, data) as kernel:
            server.await_step(kernel.id)
            base, states = disk_since(server, before), {}
            for number in range(count):
                state = kernel.run(f"change({number}); peek()").value
                states[server.await_step(kernel.id)] = state
            size = disk_since(server, before)
            oldest = min(states)  # if its step is kept, so are the rest
            server.post(kernel.id, "rollback", before=oldest + 1)
            expect(kernel.run("peek()").value, states[oldest])
        measure = f"Disk for {count} steps that each change 10 MB, {data.name}"
        yield amount(measure, size, data.target(3e9), "before them", base)


def waits_in_step(server: Server, kernel: WebSocketKernel) -> list[float]:
    """Send cells until the last one's step is there. The gaps grow, as a cell may put it off."""
    last, gap = server.describe(kernel.id)["executions"], 0.1
    waits: list[float] = []
    while True:
        time.sleep(gap)
        if waits and server.saved_through(kernel.id) >= last:
            return waits
        waits.append(round_trip(kernel))
        gap *= 1.25


def slowest(waits: list[float], step: str, most: float | None) -> Row:
    row = Row(f"Slowest of {len(waits)} cells during {step}", duration(max(waits)))
    if most is not None:
        row.target, row.holds = f"at most {duration(most)}", max(waits) <= most
    return row


def layers(bench: Bench) -> Iterator[Row]:
    server = bench.poolless

    def work(kernel: WebSocketKernel) -> tuple[tuple[object, ...], tuple[float, ...]]:
        bench.await_quiet()
        results, seconds = zip(*literal_eval(kernel.run(WORK_TWICE).value or ""), strict=True)
        return results, seconds

    for data in bench.data_sets:
        ours, theirs, waits = [], [], []
        with holding(bench, server, data) as boxed, holding(bench, bench.jupyter, data) as plain:
            for _ in range(bench.size(3, 1)):
                server.await_step(boxed.id)
                wanted, seconds = work(plain)
                theirs.append(seconds)
                results, seconds = work(boxed)
                ours.append(seconds)
                waits += waits_in_step(server, boxed)
                expect(results, wanted)
        for index, name in enumerate(WORK_NAMES):
            mine, peers = (median(times[index] for times in side) for side in (ours, theirs))
            yield cost(f"{name} after a step, {data.name}", mine, JUPYTER, peers, None)
        yield slowest(waits, f"a long cell's step, {data.name}", data.target(MOST_WAIT))

    # A long cell is sure of its step, while that of short ones gives way.
    waits = []
    with server.kernel() as kernel:
        for _ in range(bench.size(3, 1)):
            kernel.run("import numpy; parts = []")
            server.await_step(kernel.id)
            for number in range(bench.size(40, 2)):
                kernel.run(f"parts.append(numpy.random.default_rng({number}).random(6_250_000))")
            waits += waits_in_step(server, kernel)
    yield slowest(waits, "the step after short cells that made 2 GB", MOST_WAIT)
