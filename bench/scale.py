"""Benchmarks of many sessions and long histories."""

import random
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from typing import TypeVar

from cells import compare_round_trips, round_trip
from clients import expect
from report import Row, cost, duration, megabytes, timed
from servers import Bench, wait_for

T = TypeVar("T")

CALLERS = 3
# Snapshots are large until they are packed; creation waits when this much is unpacked.
BACKLOG_BYTES = 3 * 10**9


def for_each(count: int, what: str, step: Callable[[int], T]) -> list[T]:
    results = []
    with ThreadPoolExecutor(CALLERS) as pool:
        for result in pool.map(step, range(count)):
            results.append(result)
            if len(results) % 100 == 0:
                print(f"{what} {len(results)} of {count}", file=sys.stderr)
    return results


def sessions(bench: Bench) -> Iterator[Row]:
    count, server, alone = bench.size(1000, 8), bench.poolless, bench.cellblock

    def snapshot_bytes() -> int:
        return int(server.call("GET", "/v1/node")["snapshot_bytes"])

    def create(number: int) -> str:
        room = empty + BACKLOG_BYTES + number * 5 * 10**6
        wait_for(lambda: snapshot_bytes() < room, "snapshots to be packed")
        session = server.create()
        with server.connect(session) as kernel:
            kernel.run(
                f"import random; data = random.Random({number}).randbytes(50_000)\n"
                f"with open('number', 'w') as file: file.write('{number}')"
            )
        server.post(session, "hibernate")
        return session

    def wake(number: int) -> float:
        wanted = sum(random.Random(number).randbytes(50_000)), str(number)
        with server.kernel(ids[number]) as kernel:
            return timed(lambda: kernel.check("sum(data), open('number').read()", wanted))

    def list_all() -> None:
        listed = server.call("GET", "/v1/sessions")["sessions"]
        expect(sum(session["state"] == "hibernated" for session in listed), count)

    def are_packed() -> bool:
        return len(list(server.folder.glob("snapshots/*/plain"))) <= templates

    bench.await_quiet()
    empty, templates = snapshot_bytes(), len(list(server.folder.glob("snapshots/*/plain")))
    began = time.perf_counter()
    ids = for_each(count, "created", create)
    yield Row(
        f"Create, use and hibernate {count:,} sessions", duration(time.perf_counter() - began)
    )
    wait_for(are_packed, "snapshots to be packed")
    yield Row("Their snapshots on disk", megabytes(snapshot_bytes() - empty))
    listing = median(timed(list_all) for _ in range(20))
    yield Row("List them", duration(listing), target="under 100 ms", holds=listing < 0.1)
    with server.kernel() as among, alone.kernel() as single:
        samples = compare_round_trips(
            bench, partial(round_trip, among), partial(round_trip, single)
        )
    crowded, uncrowded = map(median, samples)
    yield cost("`1+1` beside them, p50", crowded, "a gateway with one session", uncrowded, 1.5)
    wakes = for_each(count, "woke", wake)  # a wrong state raises
    measure = f"Wake and check each, {CALLERS} at a time, p50"
    yield Row(measure, duration(median(wakes)), target="all correct", holds=len(wakes) == count)


def history(bench: Bench) -> Iterator[Row]:
    """Runs the Go benchmark, since 100,000 cells through a kernel would take minutes."""
    command = ["go", "test", "./session", "-run", "^$", "-bench", "History/redis"]
    command += ["-benchtime", bench.size("100x", "10x"), "-count", "1"]
    runs = [
        subprocess.run(
            command, cwd=Path(__file__).parents[1], check=True, stdout=subprocess.PIPE, text=True
        ).stdout
        for _ in range(bench.size(3, 1))
    ]

    def seconds(length: str, step: str) -> float:
        pattern = rf"/redis/{step}.*\s([\d.]+) ns/{length}"
        return median(float(time) / 1e9 for time in re.findall(pattern, "".join(runs)))

    for step, verb in ("stored", "Append to"), ("page", "Read a page of"):
        measure = f"{verb} a history of 100,000"
        yield cost(measure, seconds("long", step), "one of 100", seconds("short", step), 1.25)
