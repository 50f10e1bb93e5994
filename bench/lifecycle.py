"""Benchmarks of starting, sleeping, waking, checkpoints and forks."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

from cells import JUPYTER
from clients import expect
from footprint import memory_each
from report import Row, amount, duration, figure, interleave, megabytes, speedup, timed
from servers import Bench, Server, wait_for

FIRST_CELL = """\
import pandas as pd
table = pd.DataFrame({"key": list("abab"), "value": [1, 2, 3, 4]})
table.groupby("key")["value"].sum().tolist()"""


def first_result(bench: Bench, server: Server) -> float:
    bench.await_quiet()
    began = time.perf_counter()
    with server.kernel() as kernel:
        kernel.check(FIRST_CELL, [4, 6])
        return time.perf_counter() - began


def wait_until_packed(snapshots: set[Path]) -> None:
    # See docs/internals/snapshot-format.md.
    wait_for(lambda: not any((s / "plain").exists() for s in snapshots), "snapshots to be packed")
    expect(any((s / "packed").exists() for s in snapshots), True)


def start(bench: Bench) -> Iterator[Row]:
    warm, poolless, jupyter = bench.cellblock, bench.poolless, bench.jupyter

    def from_pool() -> float:
        wait_for(lambda: warm.call("GET", "/v1/node")["warm_kernels"], "the pool to fill")
        return first_result(bench, warm)

    def wake(is_packed: bool) -> float:
        with poolless.kernel() as kernel:
            before = set((poolless.folder / "snapshots").iterdir())
            kernel.check(FIRST_CELL, [4, 6])
            expect(poolless.post(kernel.id, "hibernate")["state"], "hibernated")
            if is_packed:
                wait_until_packed(set((poolless.folder / "snapshots").iterdir()) - before)
                bench.await_quiet()
            return timed(lambda: kernel.check("int(table['value'].sum())", 10))

    samples = interleave(
        bench.size(7, 1),
        partial(first_result, bench, jupyter),
        from_pool,
        partial(first_result, bench, poolless),
        partial(wake, False),
        partial(wake, True),
    )
    theirs, pooled, unpooled, plain, packed = map(median, samples)
    first, started = "Create a session and get a first pandas result", f"{JUPYTER}'s start"
    yield speedup(f"{first}, pool warm", pooled, JUPYTER, theirs, 50)
    yield speedup("The same, pool empty", unpooled, JUPYTER, theirs, 5)
    yield speedup("Wake a session and get a result", plain, started, theirs, 2)
    yield speedup("The same, from a packed snapshot", packed, started, theirs, 2)


def checkpoint_and_fork(bench: Bench, size: int) -> tuple[float, float]:
    server, checksum = bench.stepless, "zlib.crc32(state)"
    with server.kernel() as parent:
        parent.run(
            f"import numpy, zlib; state = numpy.random.default_rng(1).random({size * 10**6 // 8})"
        )
        wanted = parent.run(checksum).value
        bench.await_quiet()
        saving = timed(lambda: server.post(parent.id, "checkpoints", name="full"))
        began = time.perf_counter()
        with server.kernel(server.fork(parent.id, "full")) as child:
            child.check("state.nbytes", size * 10**6)
            forking = time.perf_counter() - began
            expect(child.run(checksum).value, wanted)
    return saving, forking


def checkpoints(bench: Bench) -> Iterator[Row]:
    for size in bench.size([10, 100, 500, 2000], [10, 50]):
        samples = [checkpoint_and_fork(bench, size) for _ in range(bench.size(3, 1))]
        saving, forking = map(median, zip(*samples, strict=True))
        yield Row(f"Checkpoint {size:,} MB of state", duration(saving))
        yield Row("Fork from it and get a result", duration(forking))


def idle(bench: Bench) -> Iterator[Row]:
    seconds = bench.size(10, 2)
    with bench.poolless.kernel() as boxed, bench.jupyter.kernel() as plain:
        for kernel in boxed, plain:
            kernel.check(FIRST_CELL, [4, 6])
        stat = Path(f"/proc/{plain.run('import os; os.getpid()').value}/stat")

        def usage() -> tuple[float, float, float, float]:
            ours = bench.poolless.describe(boxed.id)["usage"]
            fields = stat.read_text().rpartition(")")[2].split()
            cpu = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
            resident = int(fields[21]) * os.sysconf("SC_PAGE_SIZE")
            return ours["cpu_seconds"], cpu, ours["memory_bytes"], resident

        time.sleep(2)  # the gateway samples usage twice a second
        before = usage()
        time.sleep(seconds)
        after = usage()
    against, (ours, theirs) = f"{JUPYTER}'s kernel", after[2:]
    ratio = f"{figure(ours / theirs)}× as much"
    yield Row("Memory of an idle live session", megabytes(ours), against, megabytes(theirs), ratio)
    our_cpu, their_cpu = (f"{(after[i] - before[i]) / seconds:.2%} of a core" for i in (0, 1))
    yield Row("CPU of an idle live session", our_cpu, against, their_cpu)


def crowd(bench: Bench) -> Iterator[Row]:
    count, server = bench.size(32, 3), bench.poolless
    with ExitStack() as stack:
        for _ in range(count):
            stack.enter_context(server.kernel()).check(FIRST_CELL, [4, 6])
        plain = stack.enter_context(bench.jupyter.kernel())
        plain.check(FIRST_CELL, [4, 6])
        status = Path(f"/proc/{plain.run('import os; os.getpid()').value}/status")
        time.sleep(bench.size(15, 2))
        ours = memory_each(server, count)
        theirs = int(status.read_text().partition("RssAnon:")[2].split()[0]) * 1024
    measure = f"Memory of an idle session among {count}, shared pages counted once"
    yield amount(measure, ours, 60e6, f"{JUPYTER}'s kernel, without its files", theirs)
