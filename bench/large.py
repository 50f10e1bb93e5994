"""Benchmarks of saving and restoring sessions that hold much data."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import count
from statistics import median

from clients import WebSocketKernel, expect
from datasets import EMPTY, DataSet
from footprint import available_memory, memory_each
from released import COMMIT
from report import Row, amount, cost, interleave, timed
from servers import Bench, Server

# Forking stops here, so that forks which share nothing can't exhaust the machine.
SPARE_MEMORY = 4 * 10**9


@contextmanager
def holding(bench: Bench, server: Server, data: DataSet) -> Iterator[WebSocketKernel]:
    with server.kernel() as kernel:
        kernel.run(f"size = {bench.size(2 * 10**9, 10**8)}{data.code}")
        yield kernel


def checkpoint(bench: Bench, server: Server, kernel: WebSocketKernel) -> float:
    bench.await_quiet()
    return timed(lambda: server.post(kernel.id, "checkpoints", name="saved"))


def saves(bench: Bench) -> Iterator[Row]:
    server, numbers = bench.stepless, count()

    def first(side: Server, data: DataSet) -> float:
        with holding(bench, side, data) as kernel:
            return checkpoint(bench, side, kernel)

    def after_change(kernel: WebSocketKernel) -> float:
        kernel.run(f"change({next(numbers)})")
        return checkpoint(bench, server, kernel)

    for data in bench.data_sets:
        turns = (partial(first, side, data) for side in (server, bench.released))
        ours, theirs = map(median, interleave(bench.size(3, 1), *turns))
        yield cost(f"First checkpoint, {data.name}", ours, COMMIT, theirs, data.target(1.5))
        with holding(bench, server, data) as full, holding(bench, server, EMPTY) as empty:
            for kernel in full, empty:
                checkpoint(bench, server, kernel)
            changes = (partial(after_change, kernel) for kernel in (full, empty))
            ours, theirs = map(median, interleave(bench.size(5, 1), *changes))
        measure = f"Checkpoint after changing 10 MB, {data.name}"
        yield cost(measure, ours, EMPTY.name, theirs, data.target(2))


def restores(bench: Bench) -> Iterator[Row]:
    server = bench.poolless

    def fork(kernel: WebSocketKernel, wanted: str | None) -> float:
        bench.await_quiet()
        began = time.perf_counter()
        with server.kernel(server.fork(kernel.id, "saved")) as child:
            expect(child.run("peek()").value, wanted)
            return time.perf_counter() - began

    def roll_back(kernel: WebSocketKernel, wanted: str | None) -> float:
        kernel.run("change(0)")
        server.await_step(kernel.id)
        bench.await_quiet()
        began = time.perf_counter()
        server.post(kernel.id, "rollback", checkpoint="saved")
        expect(kernel.run("peek()").value, wanted)
        return time.perf_counter() - began

    def wake(kernel: WebSocketKernel, wanted: str | None) -> float:
        expect(server.post(kernel.id, "hibernate")["state"], "hibernated")
        bench.await_quiet()
        return timed(lambda: expect(kernel.run("peek()").value, wanted))

    for data in bench.data_sets:
        with holding(bench, server, data) as full, holding(bench, server, EMPTY) as empty:
            sides = [(kernel, kernel.run("peek()").value) for kernel in (full, empty)]
            for kernel, _ in sides:
                checkpoint(bench, server, kernel)
            for verb, restore in ("Fork", fork), ("Roll back", roll_back), ("Wake", wake):
                turns = (partial(restore, *side) for side in sides)
                ours, theirs = map(median, interleave(bench.size(5, 1), *turns))
                measure = f"{verb} and read a little, {data.name}"
                yield cost(measure, ours, EMPTY.name, theirs, data.target(1.5))


def forks(bench: Bench) -> Iterator[Row]:
    server, wanted_forks = bench.poolless, bench.size(32, 3)
    for data in bench.data_sets:
        with holding(bench, server, data) as parent, ExitStack() as children:
            wanted, made = parent.run("total()").value, 0
            checkpoint(bench, server, parent)
            alone = memory_each(server, 1)
            while made == 0 or (made < wanted_forks and available_memory() > SPARE_MEMORY):
                child = children.enter_context(server.kernel(server.fork(parent.id, "saved")))
                expect(child.run("total()").value, wanted)
                made += 1
            server.post(parent.id, "hibernate")
            bench.await_quiet()
            each = memory_each(server, made)
        measure = f"Memory of each of {made} forks that read it all, {data.name}"
        row = amount(measure, each, data.target(150e6), "their parent alone", alone)
        if row.holds and made < wanted_forks:
            row.holds = False
        yield row
